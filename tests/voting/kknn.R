# Writes the kknn*.csv files, the answers of R that test_kknn.py holds the kernels to. In this folder: Rscript kknn.R
# Those here came from kknn 1.4.1 (conda-forge's r-kknn). The rows are iris's, a little shaken so that none tie.
library(kknn)

set.seed(1)
rows <- iris[sample(150, 70), ]
rows[1:4] <- round(rows[1:4] + rnorm(280, sd = 0.3), 6)
names(rows) <- c("a", "b", "c", "number", "class")
write.csv(rows, "kknn-rows.csv", row.names = FALSE, quote = FALSE)
train <- rows[1:58, ]
test <- rows[59:70, ]

ks <- c(1, 2, 7, 30)
kernels <- c("triangular", "epanechnikov", "biweight", "triweight", "cos", "gaussian", "rank", "optimal")
left_out <- train.kknn(number ~ a + b + c, train, ks = c(ks[-1], 57), kernel = kernels, scale = FALSE)
answers <- NULL
for (kernel in kernels) for (k in ks) {
  numbers <- kknn(number ~ a + b + c, train, test, k = k, kernel = kernel, scale = FALSE)
  classes <- kknn(class ~ a + b + c, train, test, k = k, kernel = kernel, scale = FALSE)
  answers <- rbind(answers, data.frame(
    rule = kernel, k = k, example = seq_len(nrow(test)) - 1,
    estimate = signif(fitted(numbers), 11),
    predicted = as.integer(fitted(classes)) - 1,
    support = signif(classes$prob[cbind(seq_len(nrow(test)), as.integer(test$class))], 11)
  ))
}
write.csv(answers, "kknn.csv", row.names = FALSE, quote = FALSE)
write.csv(signif(left_out$MEAN.SQU, 11), "kknn-left-out.csv", quote = FALSE)
