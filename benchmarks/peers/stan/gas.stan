data {
  int n;
  vector[n] y;
}
transformed data {
  matrix[5, 5] moves = [[1, 1, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, -1, -1, -1],
                        [0, 0, 1, 0, 0], [0, 0, 0, 1, 0]];
  vector[5] design = [1, 0, 1, 0, 0]';
}
parameters {
  vector<lower=0>[4] sigma;
}
model {  // A Kalman filter, written out because stanli has no gaussian_dlm_obs.
  matrix[5, 5] noise = diag_matrix(square([sigma[2], sigma[1], sigma[3], 0, 0]'));
  matrix[5, 5] cov = diag_matrix(rep_vector(1e4, 5));
  vector[5] state = rep_vector(0, 5);
  sigma ~ normal(0, 0.1);
  for (t in 1:n) {
    vector[5] cross = cov * design;
    real spread = dot_product(design, cross) + square(sigma[4]);
    real miss = y[t] - dot_product(design, state);
    target += -0.5 * (log(spread) + square(miss) / spread);
    state = moves * (state + cross * (miss / spread));
    cov = moves * (cov - cross * cross' / spread) * moves' + noise;
  }
}
