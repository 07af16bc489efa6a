"""Large latent Gaussian models with counts and binary outcomes: CPU time, memory and the verdict.

python -m benchmarks.latent crossed 100000    # rows, with 50 a person and 500 an item
python -m benchmarks.latent lattice 100       # a Poisson ICAR field of this side
python -m benchmarks.latent sparse_crossed 7000 laplace    # 700 by 500 levels, by this method
"""

import resource
import sys
import time

import numpy as np
from scipy import sparse, special

import credo as cr


def crossed(rows, rng, per_person=50, per_item=500):
    people, items = rows // per_person, rows // per_item
    person, item = rng.integers(people, size=rows), rng.integers(items, size=rows)
    x = rng.normal(size=rows)
    eta = 0.3 + 0.5 * x + rng.normal(0, 1, people)[person] + rng.normal(0, 0.7, items)[item]
    table = {"y": rng.random(rows) < special.expit(eta), "x": x, "person": person, "item": item}
    return cr.regression("y ~ x + (1 | person) + (1 | item)", table, family="bernoulli")


def sparse_crossed(rows, rng):
    return crossed(rows, rng, 10, 14)


def lattice(side, rng):
    line, same = sparse.diags([1.0, 1.0], [-1, 1], (side, side)), sparse.identity(side)
    east, north = np.indices((side, side)).reshape(2, -1) / side
    counts = rng.poisson(np.exp(1 + np.sin(6 * east) * np.cos(4 * north)))
    m = cr.Model()
    neighbours = sparse.kron(line, same) + sparse.kron(same, line)
    field = m.param("field", cr.ICAR(neighbours, m.param("sigma", cr.HalfNormal(1))))
    m.observe("y", cr.Poisson(np.exp(m.param("level", cr.Normal(0, 5)) + field)), counts)
    return m


def main(kind, size, method="auto"):
    build = {each.__name__: each for each in (crossed, sparse_crossed, lattice)}[kind]
    model = build(int(size), np.random.default_rng(0))
    start = time.process_time()
    post = cr.fit(model, method, seed=1, threads=1)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{kind} {size}: {seconds:.1f} CPU seconds, {peak:.2f} GB at most")
    print(*post.result.notes, post.diagnostics, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
