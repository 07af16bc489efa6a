functions {
  vector slope(real t, vector c, real k_a, real K_m, real V_m, real D, real V) {
    return [(D * k_a * exp(-k_a * t) - V_m * c[1] / (K_m + c[1])) / V]';
  }
}
data {
  real t0;
  real D;
  real V;
  int N_t;
  array[N_t] real times;
  vector[N_t] C_hat;
}
parameters {
  real<lower=0> k_a;
  real<lower=0> K_m;
  real<lower=0> V_m;
  real<lower=0> sigma;
}
model {
  array[N_t] vector[1] c = ode_rk45(slope, [0]', t0, times, k_a, K_m, V_m, D, V);
  [k_a, K_m, V_m, sigma] ~ cauchy(0, 1);
  C_hat ~ lognormal(log(c[:, 1]), sigma);
}
