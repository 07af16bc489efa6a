functions {
  vector slope(real t, vector c, real k1, real k2, real a21, real a12) {
    return [a12 * k2 * c[2] - k1 * c[1], a21 * k1 * c[1] - k2 * c[2]]';
  }
}
data {
  real totalC_t0;
  real t0;
  int N_t;
  array[N_t] real ts;
  vector[N_t] eCO2mean;
}
parameters {
  real<lower=0> k1;
  real<lower=0> k2;
  real<lower=0> alpha21;
  real<lower=0> alpha12;
  real<lower=0, upper=1> gamma;
  real<lower=0> sigma;
}
model {
  array[N_t] vector[2] c
    = ode_rk45(slope, totalC_t0 * [gamma, 1 - gamma]', t0, ts, k1, k2, alpha21, alpha12);
  [k1, k2, alpha21, alpha12] ~ std_normal();
  gamma ~ beta(10, 1);
  sigma ~ cauchy(0, 1);
  eCO2mean ~ normal(totalC_t0 - to_vector(c[:, 1]) - to_vector(c[:, 2]), sigma);
}
