"""Mixtures, hidden states and topics, whose labels can switch.

The posteriors are those of posteriordb's Stan programs, quirks included.
"""

import numpy as np

import credo as cr
from benchmarks.models.registry import posterior


@posterior("hmm_gaussian_simulated-hmm_gaussian")
def hmm_gaussian(d):
    """The Stan program scores the first value under every state at once. Its flat priors give an
    improper posterior, which Credo refuses, so weak ones scaled to the data stand in."""
    m = cr.Model()
    K, y = d["K"], d["y"]
    first, moves = (
        m.param("pi1", cr.Dirichlet(np.ones(K))),
        m.param("A", cr.Dirichlet(np.ones((K, K)))),
    )
    mu = m.param("mu", cr.Ordered(cr.Normal(y.mean(), 2.5 * y.std())), shape=K)
    sigma = m.param("sigma", cr.HalfNormal(2.5 * y.std()), shape=K)
    z = m.param("z", cr.MarkovChain(first, moves), shape=d["T"])
    m.observe("y1", cr.Normal(mu, sigma), np.full(K, y[0]))
    m.observe("y", cr.Normal(mu[z], sigma[z]), np.append(np.nan, y[1:]))
    return m


@posterior("iohmm_reg_simulated-iohmm_reg")
def iohmm_reg(d):
    """As in the Stan program, a move's weight is that of the state left, whichever is entered."""
    m = cr.Model()
    K, u = d["K"], d["u"]
    first = m.param("pi1", cr.Dirichlet(np.ones(K)))
    w, b = (m.param(name, cr.Normal(0, 5), shape=(K, d["M"])) for name in "wb")
    sigma = m.param("sigma", cr.HalfNormal(3), shape=K)
    scores = np.concatenate([u[1:], np.zeros_like(u[:1])]) @ w.T
    moves = np.broadcast_to(cr.math.softmax(scores)[:, None], (len(u), K, K))
    start = first * moves[0, 0]
    m.factor("start", np.log(K * start.sum()), role="likelihood")
    z = m.param("z", cr.MarkovChain(start / start.sum(), moves), shape=len(u))
    m.observe("y", cr.Normal((b[z] * u).sum(axis=1), sigma[z]), d["y"])
    return m


@posterior("normal_5-normal_mixture_k")
def normal_mixture_k(d):
    m = cr.Model()
    K = d["K"]
    theta = m.param("theta", cr.Dirichlet(np.ones(K)))
    mu, sigma = (
        m.param("mu", cr.Normal(0, 10), shape=K),
        m.param("sigma", cr.Uniform(0, 10), shape=K),
    )
    m.observe("y", cr.Mixture(theta, cr.Normal(mu, sigma)), d["y"])
    return m


@posterior("three_men1-ldaK2")
def ldaK2(d):
    m = cr.Model()
    theta = m.param("theta", cr.Dirichlet(np.ones((d["M"], 2))))
    phi = m.param("phi", cr.Dirichlet(np.ones((2, d["V"]))))
    topic = m.param("z", cr.Categorical(theta[d["doc"] - 1]))
    m.observe("w", cr.Categorical(phi[topic]), d["w"] - 1)
    return m
