# What the demo's parties have in common. Each step skips what an earlier start has done.
set -eu

FORMULA='readmitted ~ age + sex + bmi + smoker + hba1c + cholesterol'

# The parties start together, so a command may fail until another party has had its turn.
patiently() {
    for _ in $(seq 90); do
        if output=$("$@" 2>&1); then return; fi
        sleep 2
    done
    echo "$output" >&2
    return 1
}

# make_consortium ADDRESS
make_consortium() {
    [ -e /state/coordinator.toml ] || fedglm init --address "$1"
}

# invite NAME [--analyst]: into a volume that only this member also mounts.
invite() {
    file=/invitations/$1/invitation.toml
    [ -e "$file" ] || fedglm invite "$@" --out "$file"
}

enrol() {
    [ ! -e /state/settings.toml ] || return 0
    patiently fedglm join /invitation/invitation.toml
    echo "$output"
}

# share STUDY OPTION...: a real operator checks the fingerprints, and does not pass --yes.
share() {
    study=$1
    shift
    [ ! -e "/state/studies/$study.toml" ] || return 0
    patiently fedglm share "$study" "/data/$study.csv" --definition /data/study.toml --yes "$@"
    echo "Shared the study '$study'."
}
