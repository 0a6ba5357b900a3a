. /demo/steps.sh

fit() {
    printf '\n== %s\n\n' "$1"
    shift
    fedglm fit "$@" --formula "$FORMULA" --timeout 300
}

enrol
# Sites share this study last, so everything is ready once it answers.
patiently fedglm describe linked --timeout 60

fit "gram: the sites hold different columns, and each keeps its share of the coefficients" \
    linked --method gram --l2 5
fit "admm: the sites hold different people" patients --method admm
fit "sealed: the sites hold different columns, and compute on secret shares" linked --method sealed

printf '\n%s\n' "Done. The coordinator and the sites run until you stop them." \
    "To see what a site has kept: docker compose exec north fedglm models" \
    "For the links to the web pages: docker compose logs steward-console analyst-console"
