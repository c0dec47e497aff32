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

_npyfs_offer_words() {
    _npyfs_offer "$1" < <(printf '%s\n' "${@:2}")
}

# Prints the options of a command. One that takes a value ends in "=".
_npyfs_options() {
    local reading='--dequantize --wait='
    case $1 in
    ls) echo '--json --dequantize' ;;
    show) echo "--json --sort= --fail-on-nan $reading" ;;
    diff) echo "--rtol= --atol= --rename= --quiet -q --json --wait=" ;;
    cat | check | import) echo "$reading" ;;
    export) echo "--model --shard-size= --dtype= --rename= --raw --append $reading" ;;
    run) echo '--arena= --mount= --on-nan=' ;;
    wait) echo '--timeout=' ;;
    unmount) echo '--lazy' ;;
    array | help | salvage | status) ;;
    *) echo '--arena= -o= -f -d -s --version' ;;
    esac
}

# Completes the value of an option. Any other than these is a path or a number.
_npyfs_value() {
    local word=$2
    case $1 in
    --sort) _npyfs_offer_words "$word" name dtype shape min max mean std nan inf ;;
    --dtype) _npyfs_offer_words "$word" bfloat16 float16 float32 float64 float8_e4m3fn float8_e5m2 ;;
    --on-nan) _npyfs_offer_words "$word" snapshot pause raise off ;;
    -o)
        mapfile -t COMPREPLY < <(compgen -P "${word%"${word##*,}"}" -W 'arena= size= overlay= ro raw
            dequantize views= noviews wait= nosync nonempty allow_other' -- "${word##*,}")
        compopt -o nospace 2> /dev/null
        ;;
    esac
}

# usage: _npyfs_tensors PROGRAM WORD SOURCE [OPTION]
_npyfs_tensors() {
    [[ -n $3 && ! -p $3 && ! -c $3 ]] || return
    # The last line is the totals, and has no tab.
    _npyfs_offer "$2" < <("${1/#\~\//$HOME/}" ls "${@:4}" -- "$3" 2> /dev/null | cut -sf1)
}

_npyfs() {
    local word=$2 command=${COMP_WORDS[1]} options operands=() listing=() pending='' i
    local commands=(mount unmount run ls show diff cat wait array import export status check salvage help)
    options=" $(_npyfs_options "$command") "
    COMPREPLY=()

    # Bash makes a word of each "=", as in --sort=std and in --rename a=b.
    for ((i = 1; i < COMP_CWORD; i++)); do
        if [[ ${COMP_WORDS[i]} == = ]]; then
            pending=${COMP_WORDS[i - 1]}
        elif [[ $pending ]]; then
            pending=''
        elif [[ $options == *" ${COMP_WORDS[i]}= "* ]]; then
            pending=${COMP_WORDS[i]}
        elif [[ ${COMP_WORDS[i]} == --dequantize ]]; then
            listing=(--dequantize)
        elif [[ ${COMP_WORDS[i]} != -?* && $i -gt 1 ]]; then
            operands+=("${COMP_WORDS[i]/#\~\//$HOME/}")
        fi
    done

    if [[ $command == run && ${#operands[@]} -gt 0 ]]; then
        return 0
    elif [[ $pending ]]; then
        _npyfs_value "$pending" "${word#=}"
    elif [[ $word == -* ]]; then
        _npyfs_offer "$word" < <(tr -s ' =' '\n' <<< "--help$options")
    elif ((COMP_CWORD == 1)); then
        _npyfs_offer_words "$word" "${commands[@]}"
        mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$word")
        compopt -o filenames 2> /dev/null
    else
        case $command:${#operands[@]} in
        help:0) _npyfs_offer_words "$word" "${commands[@]}" ;;
        run:0) _npyfs_offer "$word" < <(compgen -c -- "$word") ;;
        unmount:*)
            _npyfs_offer "$word" < <(findmnt --list --noheadings --types fuse.npyfs --output TARGET)
            ;;
        *:0 | diff:1 | export:1 | import:1) ;;
        ls:* | show:* | cat:* | export:* | wait:1)
            _npyfs_tensors "$1" "$word" "${operands[0]}" "${listing[@]}"
            ;;
        import:*) _npyfs_tensors "$1" "$word" "${operands[1]}" "${listing[@]}" ;;
        diff:*) _npyfs_tensors "$1" "$word" "${operands[1]}" --dequantize ;;
        esac
    fi
    return 0
}

complete -o default -F _npyfs npyfs
