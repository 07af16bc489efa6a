functions {
  vector slope(real t, vector y, real beta, real gamma, real xi, real delta) {
    real cases = beta * y[4] / (y[4] + 1e6) * y[1];
    return [-cases, cases - gamma * y[2], gamma * y[2], xi * y[2] - delta * y[4]]';
  }
}
data {
  int N_t;
  array[N_t] real t;
  vector[4] y0;
  array[N_t] int stoi_hat;
  vector[N_t] B_hat;
}
parameters {
  real<lower=0> beta;
  real<lower=0> gamma;
  real<lower=0> xi;
  real<lower=0> delta;
}
model {
  array[N_t] vector[4] y = ode_rk45(slope, y0, 0, t, beta, gamma, xi, delta);
  vector[N_t] left = to_vector(y[:, 1]);
  beta ~ cauchy(0, 2.5);
  gamma ~ cauchy(0, 1);
  xi ~ cauchy(0, 25);
  delta ~ cauchy(0, 1);
  stoi_hat ~ poisson(append_row(y0[1], left[1:(N_t - 1)]) - left);
  B_hat ~ lognormal(log(y[:, 4]), 0.15);
}
