data {
  int growthmodel_id;
  int n_data;
  int n_time;
  int n_cohort;
  array[n_data] int cohort_id;
  array[n_data] int t_idx;
  vector[n_time] t_value;
  vector[n_cohort] premium;
  vector[n_data] loss;
}
parameters {
  real<lower=0> omega;
  real<lower=0> theta;
  real<lower=0> sd_LR;
  real mu_LR;
  vector<lower=0>[n_cohort] LR;
  real<lower=0> loss_sd;
}
model {
  vector[n_time] power = exp(omega * log(t_value / theta));
  vector[n_time] grown = growthmodel_id == 1 ? 1 - exp(-power) : power ./ (1 + power);
  omega ~ lognormal(0, 0.5);
  theta ~ lognormal(0, 0.5);
  sd_LR ~ lognormal(0, 0.5);
  mu_LR ~ normal(0, 0.5);
  LR ~ lognormal(mu_LR, sd_LR);
  loss_sd ~ lognormal(0, 0.7);
  loss ~ normal((LR .* premium)[cohort_id] .* grown[t_idx], loss_sd * premium[cohort_id]);
}
