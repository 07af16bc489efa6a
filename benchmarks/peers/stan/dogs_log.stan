data {
  int N;
  matrix[N, 2] X;
  array[N] int y;
}
parameters {
  vector<lower=[-100, 0]', upper=[0, 100]'>[2] beta;
}
model {
  y ~ bernoulli_logit_glm(X, 0, beta);
}
