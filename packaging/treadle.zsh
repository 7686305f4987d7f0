#compdef treadle
# Completion for zsh. Commands, options and their choices come from the command's own help.

local treadle=${~words[1]} previous=$words[CURRENT-1]
local -a found
[[ $PREFIX == --*=* ]] && previous=${PREFIX%%=*} && compset -P 1 '*='
if ((CURRENT == 2)) || [[ $words[2] == help ]]; then
    found=(${(f)"$($treadle --help | sed -n 's/^  \([a-z-]*\)   */\1:/p')"})
    _describe command found
    return
elif [[ $PREFIX == -* ]]; then
    found=(${(f)"$($treadle $words[2] --help 2>/dev/null | sed -nE 's/^  (--[a-z0-9-]+)( [^ ]+)? */\1:/p')"})
    _describe option found
    return
elif [[ $previous =~ '^--[a-z0-9-]+$' ]]; then
    found=(${(s:|:)"$($treadle $words[2] --help 2>/dev/null |
        sed -nE "s/^  $previous ([a-z0-9_]+(\|[a-z0-9_]+)+)( .*|$)/\1/p")"})
fi
if (($#found)); then compadd -a found; else _files; fi
