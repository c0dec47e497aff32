#compdef npyfs
# Completion of npyfs(1) for zsh.

local program=$words[1]

# Offers the tensors of the operand with the given number.
_npyfs_tensors() {
    local source=${${(Q)line[$1]}/#\~\//$HOME/} expl
    [[ -f $source || -d $source ]] || return 1
    local -a names=(${(f)"$($program ls -- $source 2> /dev/null | cut -sf1)"})
    _wanted tensors expl tensor compadd -a names
}

_npyfs_mount_options() {
    _values -s , 'mount option' \
        'arena[the arena to show]:arena:_directories' \
        'size[most bytes of tensor data]:size' \
        'overlay[make stores writable]:folder for the changes:_directories' \
        'ro[refuse changes]' \
        'raw[widen nothing]' \
        'nosync[skip the sync of each commit]' \
        'nonempty[mount over a folder that is not empty]' \
        'allow_other[let other users in]'
}

local -a commands=(
    'mount:show every tensor as a .npy file'
    'unmount:take a mount away'
    'ls:list tensors'
    'show:give statistics, and find NaN and Inf'
    'array:write NPY from a literal'
    'import:copy tensors into an arena'
    'export:write tensors in another format'
    'check:verify a store or an arena'
)
local -a common=('(- *)'{-h,--help}'[print help]')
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
ls) _arguments $common '--json[print JSON]' ':source:_files' ;;
show) _arguments $common '--json[print JSON]' ':source:_files' '*:tensor:{_npyfs_tensors 1}' ;;
array) _arguments $common '*:literal, such as 2x2xf32=1,2,3,4: ' ;;
import) _arguments $common ':arena:_directories' ':source:_files' '*:tensor:{_npyfs_tensors 2}' ;;
export)
    _arguments $common '--raw[widen nothing]' '--append[add to a .npy file]' \
        ':source:_files' ':output:_files' '*:tensor:{_npyfs_tensors 1}'
    ;;
check) _arguments $common ':source:_files' ;;
*)
    _arguments $common '(- *)'{-V,--version}'[print the version]' \
        '--arena[the arena to show]:arena:_directories' '*-o[mount options]:option:_npyfs_mount_options' \
        '-f[stay in the foreground]' '-d[trace requests]' '-s[use one thread]' \
        '*:source or mount point:_files'
    ;;
esac
