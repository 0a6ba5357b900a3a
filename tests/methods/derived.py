"""People with columns to derive others from, and formulas whose terms R has named and fitted."""

import datetime

import numpy as np
import polars as pl


def patients(size=600):
    """From arithmetic alone, so that no library's random numbers can change them."""
    row = np.arange(1, size + 1)

    def uniform(prime):
        return (row**2 * np.sqrt(prime)) % 1

    def gaps(values, prime):
        return pl.Series(values).set(pl.Series(uniform(prime) < 0.15), None)

    admitted = np.datetime64(datetime.date(2020, 1, 1)) + (900 * uniform(13)).astype(int)
    age, smoker = (20 + 70 * uniform(2)).astype(int), uniform(17) < 0.4
    return pl.DataFrame(
        {
            "age": age,
            "weight": np.round(50 + 60 * uniform(3), 1),
            "height": np.round(1.5 + 0.45 * uniform(5), 2),
            "nodes": (9 * uniform(7) ** 3).astype(int),
            "stage": gaps(np.array(["i", "ii", "iii"])[(3 * uniform(11)).astype(int)], 29),
            "admitted": admitted,
            "discharged": admitted + (20 * uniform(19)).astype(int),
            "smoker": smoker,
            "packs": gaps(np.round(40 * uniform(23)), 31),
            "y": (uniform(37) < 0.15 + age / 160 + 0.1 * smoker).astype(int),
        }
    )


def sites(frame):
    return list(frame.iter_slices(len(frame) // 3 + 1))


# Each with its family, and with R's spelling where that differs.
FORMULAS = [
    ("y ~ I(weight / height^2) + I(age / 10) + log(nodes + 1) + I(age >= 65)", "binomial", ""),
    ("y ~ I(discharged - admitted) + I(admitted >= '2021-01-01') + I(-nodes^2)", "binomial", ""),
    ("y ~ I(age > 50 & !smoker | packs > 30) + I(stage %in% c('i', 'ii'))", "binomial", ""),
    ("y ~ ifelse(smoker, packs, 0) + pmin(age, 60) + pmax(weight - 80, 0)", "binomial", ""),
    ("y ~ is.na(packs) + ifelse(is.na(packs), 0, packs) + addNA(stage)", "binomial", ""),
    ("y ~ ifelse(nodes == 0, NA, nodes) + I(smoker * age) + (age > 50):height", "binomial", ""),
    ("y ~ round(height, 1) + I((age - 50) %% 10) + I(age %/% 20) + log2(weight)", "binomial", ""),
    ("I(nodes > 0) ~ factor(age > 50) + ifelse(weight > 80, 'high', 'low')", "binomial", ""),
    ("log(weight / height) ~ sqrt(abs(age - 50)) + smoker", "gaussian", ""),
    ("nodes ~ age + offset(log((as.numeric(discharged - admitted) + 1) / 7))", "poisson", ""),
    (
        "y ~ cut(weight / height^2, [25, 30]) + addNA(cut(packs, [10, 20], right=TRUE))",
        "binomial",
        "y ~ cut(weight / height^2, c(0, 25, 30, 99), right=FALSE) + "
        "addNA(cut(packs, c(-1, 10, 20, 99)))",
    ),
    (
        "y ~ ns(age, knots=c(45, 55, 65), Boundary.knots=c(30, 80)) * smoker + "
        "ns(log(weight), knots=4.3, Boundary.knots=c(4, 4.6))",
        "binomial",
        "",
    ),
]

if __name__ == "__main__":  # writes derived.json, with R on the path
    import json
    import subprocess
    from pathlib import Path

    script = r"""library(splines); d <- read.csv("stdin", na.strings = "")
        d$smoker <- d$smoker == "true"
        for (day in c("admitted", "discharged")) d[[day]] <- as.Date(d[[day]])
        given <- commandArgs(TRUE); m <- glm(as.formula(given[1]), given[2], d, epsilon = 1e-14)
        cat(nobs(m), sprintf("%s\t%.12g", names(coef(m)), coef(m)), sep = "\n")"""
    answers = {}
    for formula, family, in_r in FORMULAS:
        command = ["Rscript", "-e", script, in_r or formula, family]
        output = subprocess.check_output(command, input=patients().write_csv(), text=True)
        rows, *lines = output.splitlines()
        terms = {name: float(value) for name, value in (line.split("\t") for line in lines)}
        answers[formula] = {"n": int(rows), "terms": terms}
    Path(__file__).with_suffix(".json").write_text(json.dumps(answers, indent=1) + "\n")
