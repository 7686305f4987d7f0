# Completion for bash. Commands, options and their choices come from the command's own help.

_treadle() {
    local treadle=${1/#\~/$HOME} word=$2 previous=$3 words=
    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]} # bash splits --name=value into three words
    if ((COMP_CWORD == 1)) || [[ ${COMP_WORDS[1]} == help ]]; then
        words=$("$treadle" --help | sed -n 's/^  \([a-z-]*\)  .*/\1/p')
    elif [[ $word == -* ]]; then
        words=$("$treadle" "${COMP_WORDS[1]}" --help 2>/dev/null | sed -n 's/^  \(--[a-z0-9-]*\).*/\1/p')
    elif [[ $previous =~ ^--[a-z0-9-]+$ ]]; then
        words=$("$treadle" "${COMP_WORDS[1]}" --help 2>/dev/null |
            sed -nE "s/^  $previous ([a-z0-9_]+(\|[a-z0-9_]+)+)( .*|$)/\1/p" | tr '|' ' ')
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _treadle treadle
