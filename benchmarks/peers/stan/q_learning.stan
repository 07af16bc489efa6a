data {
  int T, P;
  array[T, P] int choice;
  array[T] vector[P] reward;
}
transformed data {
  array[T] vector[P] chose;
  for (t in 1:T) chose[t] = to_vector(choice[t]);
}
parameters {
  vector[2] mu;
  vector<lower=0>[2] sigma;
  array[2] vector[P] z;
}
model {
  vector[P] rate = inv_logit(mu[1] + sigma[1] * z[1]);
  vector[P] sharpness = exp(mu[2] + sigma[2] * z[2]);
  vector[P] left = rep_vector(0, P);
  vector[P] right = rep_vector(0, P);
  mu ~ normal(0, 1.5);
  sigma ~ std_normal();
  for (k in 1:2) z[k] ~ std_normal();
  for (t in 1:T) {
    choice[t] ~ bernoulli_logit(sharpness .* (right - left));
    left += (1 - chose[t]) .* rate .* (reward[t] - left);
    right += chose[t] .* rate .* (reward[t] - right);
  }
}
