#!/usr/bin/env bash
# Prints treadle.1 from the command's own help, so that the two cannot differ: print_man_page.sh TREADLE
set -euo pipefail
treadle=$1

# A command's help as roff, so that it is filled to the reader's width.
as_roff() {
    "$treadle" "$1" --help |
        sed -e 's/\\/\\e/g' -e 's/-/\\-/g' -e "s/'/\\\\(aq/g" -e 's/`/\\(ga/g' -e 's/^\./\\\&./' | awk '
        sub(/^Usage: /, "") { print "\\fB" $0 "\\fR"; next }
        /^$/ { print ".PP"; next }
        /^  \\-\\-/ { sub(/^  /, ""); sub(/  +|$/, "\\fR\n"); sub(/\n$/, ""); print ".TP\n\\fB" $0; next }
        sub(/^                          /, "") { print "\\&" $0; next }
        /^  treadle / { print ".IP \"\" 4\n" substr($0, 3); next }
        /^  / { print ".nf\n" substr($0, 3) "\n.fi"; next }
        { print }'
}

cat <<TEXT
.TH TREADLE 1 "" "$("$treadle" --version)"
.nh
.ad l
.SH NAME
treadle \- train, tune, run and serve transformers
.SH SYNOPSIS
.B treadle
.I COMMAND
.RI [ options ]
.SH DESCRIPTION
A MODEL is a Hugging Face folder, a PEFT adapter's folder, a GGUF file, or a hub name such as
.IR owner/name .
Results go to standard output, and progress to standard error.
.SH COMMANDS
TEXT
for command in $("$treadle" --help | sed -n 's/^  \([a-z][a-z-]*\)  .*/\1/p'); do
    echo ".SS treadle ${command//-/\\-}"
    as_roff "$command"
done
cat <<'TEXT'
.SH EXIT STATUS
0 when done, 1 after a failure, 2 after wrong usage, and 130 when interrupted.
.SH ENVIRONMENT
.TP
.BR HF_HOME ", " HF_HUB_CACHE ", " HF_ENDPOINT ", " HF_TOKEN ", " HF_HUB_OFFLINE
Where hub models are kept and come from, as for Hugging Face's own tools.
.TP
.B TREADLE_API_KEY
The key that the server asks of requests.
.TP
.B TREADLE_ISA
The instruction set to use, in place of the best one present.
.TP
.B TREADLE_PROFILE
With 1, a command ends by printing where its time went.
.TP
.B NO_COLOR
Turns colour off.
.SH SEE ALSO
The manual, which begins at
.I share/doc/treadle/README.md
where Treadle is installed.
TEXT
