# console.sh PORT: for the party whose volume this container shares, once that party has joined.
. /demo/steps.sh

patiently test -e /state/settings.toml
exec fedglm console --port "$1" --all-interfaces
