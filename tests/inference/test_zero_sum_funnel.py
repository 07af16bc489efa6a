import numpy as np

import credo as cr


def fitted(effects):
    m = cr.Model()
    u = effects(m, m.param("scale", cr.HalfNormal(1)))
    m.observe("y", cr.Poisson(np.exp(1 + u[np.arange(60) % 20])), np.tile([2, 3, 3], 20))
    return cr.fit(m, seed=1)


def test_zero_sum_effects_that_the_data_barely_separate_are_recentred():
    def by_hand(m, scale):
        z = m.param("z", cr.Normal(0, 1), shape=20)
        return scale * (z - z.mean())

    post = fitted(lambda m, scale: m.param("u", cr.ZeroSumNormal(scale), shape=20))
    other = fitted(by_hand)
    assert post.diagnostics.ok and "re-centre" in post.explain()
    np.testing.assert_allclose(post["u"].draws.sum(axis=-1), 0, atol=1e-12)
    a, b = post["scale"], other["scale"]
    assert abs(a.mean() - b.mean()) < 4 * np.hypot(a.mcse(), b.mcse())
    a, b = post.log_evidence(), other.log_evidence()
    assert abs(a.value - b.value) < 4 * np.hypot(a.error, b.error)
