#compdef npyfs
# Completion of npyfs(1) for zsh.

local program=$words[1]

# Offers the tensors of the operand with the given number. An option for ls may follow.
_npyfs_tensors() {
    local source=${${(Q)line[$1]}/#\~\//$HOME/} expl
    [[ -n $source && ! -p $source && ! -c $source ]] || return 1
    local option=${2:-${(k)opt_args[--dequantize]}}
    local -a names=(${(f)"$($program ls $option -- $source 2> /dev/null | cut -sf1)"})
    _wanted tensors expl tensor compadd -a names
}

_npyfs_mount_options() {
    _values -s , 'mount option' \
        'arena[the arena to show]:arena:_directories' \
        'size[most bytes of tensor data]:size' \
        'overlay[make stores writable]:folder for the changes:_directories' \
        'ro[refuse changes]' \
        'raw[widen nothing]' \
        'dequantize[show each quantized layer as one weight]' \
        'views[list these kinds of view]:kinds, such as png\:csv' \
        'noviews[open no views]' \
        'wait[how long an open waits for a job]:seconds' \
        'nosync[skip the sync of each commit]' \
        'nonempty[mount over a folder that is not empty]' \
        'allow_other[let other users in]'
}

local -a commands=(
    'mount:show every tensor as a .npy file'
    'unmount:take a mount away'
    'run:run a PyTorch script and offer its tensors'
    'ls:list tensors'
    'show:give statistics, and find NaN and Inf'
    'diff:compare two sources by value'
    'cat:print tensors as text'
    'wait:wait until a tensor changes'
    'array:write NPY from a literal'
    'import:copy tensors into an arena'
    'export:write tensors in another format'
    'status:list what an overlay has changed'
    'check:verify a store or an arena'
    'salvage:copy what is sound of a damaged arena'
    'help:tell about a command'
)
local -a common=('(- *)'{-h,--help}'[print help]')
local dequantize='--dequantize[read each quantized layer as one weight]'
local wait='--wait=[how long to wait for a job]:seconds: '
local rename='*--rename=[change names]:REGEX=TEXT: '
local json='--json[print JSON]'
local command=$words[2]

if ((CURRENT == 2)) && [[ $PREFIX != -* ]]; then
    _describe command commands
    _files
    return 0
fi
if ((CURRENT > 2 && $commands[(I)${(b)command}:*])); then
    shift words
    ((CURRENT--))
fi

case $command in
unmount)
    local -a mounts=(${(f)"$(findmnt --list --noheadings --types fuse.npyfs --output TARGET)"})
    _arguments $common {-z,--lazy}'[detach it although it is in use]' \
        '*:mount point:{compadd -a mounts || _directories}'
    ;;
run)
    _arguments -S -A '-*' $common '--arena=[the arena to use]:arena:_directories' \
        '--mount=[mount it here meanwhile]:mount point:_directories' \
        '--on-nan=[what to do at the first NaN]:action:(snapshot pause raise off)' \
        '*::command:_normal'
    ;;
ls) _arguments $common $json $dequantize ':source:_files' '*:tensor:{_npyfs_tensors 1 || _files}' ;;
show)
    _arguments $common $json $dequantize $wait '--fail-on-nan[exit with 1 on a NaN or an Inf]' \
        '--sort=[sort by a column]:column:(name dtype shape min max mean std nan inf)' \
        ':source:_files' '*:tensor:{_npyfs_tensors 1 || _files}'
    ;;
diff)
    _arguments $common $json $wait $rename {-q,--quiet}'[print nothing]' \
        '--rtol=[relative tolerance]:number: ' '--atol=[absolute tolerance]:number: ' \
        ':first source:_files' ':second source:_files' '*:tensor:{_npyfs_tensors 2 --dequantize}'
    ;;
cat) _arguments $common $dequantize $wait ':source:_files' '*:tensor:{_npyfs_tensors 1}' ;;
wait)
    _arguments $common '--timeout=[give up after this long]:seconds: ' \
        ':source:_files' ':tensor:{_npyfs_tensors 1}'
    ;;
array) _arguments $common '*:literal, such as 2x2xf32=1,2,3,4: ' ;;
import)
    _arguments $common $dequantize $wait \
        ':arena:_directories' ':source:_files' '*:tensor:{_npyfs_tensors 2}'
    ;;
export)
    _arguments $common $dequantize $wait $rename '--raw[widen nothing]' \
        '--append[add to a .npy file]' '--model[write a Hugging Face folder]' \
        '--shard-size=[most bytes in one file of weights]:size: ' \
        '--dtype=[round floats]:type:(bfloat16 float16 float32 float64 float8_e4m3fn float8_e5m2)' \
        ':source:_files' ':output:_files' '*:tensor:{_npyfs_tensors 1}'
    ;;
check) _arguments $common $dequantize $wait ':source:_files' ;;
status) _arguments $common ':source:_files' ;;
salvage) _arguments $common ':damaged arena:_directories' ':new arena:_directories' ;;
help) _describe command commands ;;
*)
    _arguments $common '(- *)'{-V,--version}'[print the version]' \
        '--arena[the arena to show]:arena:_directories' '*-o[mount options]:option:_npyfs_mount_options' \
        '-f[stay in the foreground]' '-d[trace requests]' '-s[use one thread]' \
        '*:source or mount point:_files'
    ;;
esac
