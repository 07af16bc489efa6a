data {
  int N;
  int steps;
  matrix[N + 1, 2] y;
}
parameters {
  vector<lower=0>[4] theta;
  vector<lower=0>[2] z_init;
  vector<lower=0>[2] sigma;
}
model {
  real h = 1.0 / steps;
  real u = log(z_init[1]);
  real v = log(z_init[2]);
  vector[N + 1] prey;
  vector[N + 1] predators;
  prey[1] = u;
  predators[1] = v;
  for (n in 1:N) {
    for (s in 1:steps) {
      real u1 = theta[1] - theta[2] * exp(v);
      real v1 = theta[4] * exp(u) - theta[3];
      real u2 = theta[1] - theta[2] * exp(v + h / 2 * v1);
      real v2 = theta[4] * exp(u + h / 2 * u1) - theta[3];
      real u3 = theta[1] - theta[2] * exp(v + h / 2 * v2);
      real v3 = theta[4] * exp(u + h / 2 * u2) - theta[3];
      real u4 = theta[1] - theta[2] * exp(v + h * v3);
      real v4 = theta[4] * exp(u + h * u3) - theta[3];
      u += h / 6 * (u1 + 2 * (u2 + u3) + u4);
      v += h / 6 * (v1 + 2 * (v2 + v3) + v4);
    }
    prey[n + 1] = u;
    predators[n + 1] = v;
  }
  theta ~ normal([1, 0.05, 1, 0.05]', [0.5, 0.05, 0.5, 0.05]');
  z_init ~ lognormal(log(10), 1);
  sigma ~ lognormal(-1, 1);
  col(y, 1) ~ lognormal(prey, sigma[1]);
  col(y, 2) ~ lognormal(predators, sigma[2]);
}
