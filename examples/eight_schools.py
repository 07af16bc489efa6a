"""Did coaching raise test scores? Eight schools' estimates and errors (Rubin 1981)."""

import credo as cr

m = cr.Model(coords={"school": list("ABCDEFGH")})
se = m.data("se", [15, 10, 16, 11, 9, 11, 10, 18], dims="school")
mu = m.param("mu", cr.Normal(0, 5))
tau = m.param("tau", cr.HalfCauchy(5))
theta = m.param("theta", cr.Normal(mu, tau), dims="school")
m.observe("y", cr.Normal(theta, se), [28, 8, -3, 7, -1, 1, 18, 12], dims="school")

post = cr.fit(m, seed=1)
print(post)
print()
print(post.explain())
better = post.derive(lambda v: v["theta"][0] > v["theta"][2]).mean()
print(f"\nP(A is better than C) = {better:.2f}")
