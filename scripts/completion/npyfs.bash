# Completion of npyfs(1) for bash.
# shellcheck shell=bash

# Offers those lines of stdin that begin with the word at the cursor. Names come from files, so
# they never pass through `compgen -W`, which would expand them.
_npyfs_offer() {
    local line
    while IFS= read -r line; do
        [[ $line == "$1"* ]] && COMPREPLY+=("$(printf %q "$line")")
    done
}

_npyfs() {
    local word=$2 previous=$3 command=${COMP_WORDS[1]} flags='' operands=() i
    local commands=(mount unmount ls show array import export check)
    COMPREPLY=()
    for ((i = 2; i < COMP_CWORD; i++)); do
        [[ ${COMP_WORDS[i]} == -?* ]] || operands+=("${COMP_WORDS[i]/#\~\//$HOME/}")
    done

    case $command in
    ls | show) flags='--json' ;;
    export) flags='--raw --append' ;;
    unmount) flags='--lazy' ;;
    array | import | check) ;;
    *) flags='--arena -o -f -d -s --version' ;;
    esac

    if [[ $word == -* ]]; then
        _npyfs_offer "$word" < <(tr ' ' '\n' <<< "--help${flags:+ $flags}")
    elif [[ $previous == -o ]]; then
        mapfile -t COMPREPLY < <(compgen -P "${word%"${word##*,}"}" \
            -W 'arena= size= overlay= ro raw nosync nonempty allow_other' -- "${word##*,}")
        compopt -o nospace 2> /dev/null
    elif ((COMP_CWORD == 1)); then
        _npyfs_offer "$word" < <(printf '%s\n' "${commands[@]}")
        mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$word")
        compopt -o filenames 2> /dev/null
    elif [[ $command == unmount ]]; then
        _npyfs_offer "$word" < <(findmnt --list --noheadings --types fuse.npyfs --output TARGET)
    else
        local source=''
        case $command:${#operands[@]} in
        show:0 | export:[01] | import:[01]) ;;
        show:* | export:*) source=${operands[0]} ;;
        import:*) source=${operands[1]} ;;
        esac
        # The last line is the totals, and has no tab.
        [[ -f $source || -d $source ]] &&
            _npyfs_offer "$word" < <("${1/#\~\//$HOME/}" ls -- "$source" 2> /dev/null | cut -sf1)
    fi
    return 0
}

complete -o default -F _npyfs npyfs
