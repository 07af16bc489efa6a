data {
  int n;
  vector[n] y;
}
transformed data {
  matrix[5, 5] moves = [[1, 1, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, -1, -1, -1],
                        [0, 0, 1, 0, 0], [0, 0, 0, 1, 0]];
  matrix[5, 1] design = [[1], [0], [1], [0], [0]];
}
parameters {
  vector<lower=0>[4] sigma;
}
model {
  matrix[5, 5] noise = diag_matrix([sigma[2], sigma[1], sigma[3], 1e-8, 1e-8]' .^ 2);
  sigma ~ normal(0, 0.1);
  to_matrix(y') ~ gaussian_dlm_obs(design, moves, [sigma[4] ^ 2]', noise, rep_vector(0, 5),
                                   diag_matrix(rep_vector(1e4, 5)));
}
