data {
  int M;
  int P;
  int N0;
  int N2;
  array[M] int N;
  array[M] int EpidemicStart;
  array[N2, M] int deaths;
  array[M] matrix[N2, P] X;
  matrix[N2, M] f;
  vector[M] pop;
  vector[N2] SI;
}
transformed data {
  vector[N2] interval = reverse(SI);
  array[M] vector[N2] delay;
  for (m in 1:M) {
    delay[m] = reverse(f[:, m]);
  }
}
parameters {
  real<lower=0> tau;
  real<lower=0> kappa;
  vector<lower=0>[M] y;
  vector<lower=0>[M] mu;
  vector<lower=0>[P] alpha_hier;
  vector<lower=0>[M] ifr_noise;
  real<lower=0> phi;
}
model {
  tau ~ exponential(0.03);
  kappa ~ normal(0, 0.5);
  y ~ exponential(1 / tau);
  mu ~ normal(3.28, kappa);
  alpha_hier ~ gamma(0.1667, 1);
  ifr_noise ~ normal(1, 0.1);
  phi ~ normal(0, 5);
  for (m in 1:M) {
    vector[N2] Rt = mu[m] * exp(-X[m] * (alpha_hier - log(1.05) / 6));
    vector[N2] cases = rep_vector(y[m], N2);
    vector[N[m] - EpidemicStart[m] + 1] expected;
    real total = N0 * y[m];
    for (t in (N0 + 1):N[m]) {
      cases[t] = (1 - total / pop[m]) * Rt[t]
        * dot_product(head(cases, t - 1), tail(interval, t - 1));
      total += cases[t];
    }
    for (t in EpidemicStart[m]:N[m]) {
      expected[t - EpidemicStart[m] + 1] = dot_product(head(cases, t - 1), tail(delay[m], t - 1));
    }
    deaths[EpidemicStart[m]:N[m], m] ~ neg_binomial_2(ifr_noise[m] * expected, phi);
  }
}
