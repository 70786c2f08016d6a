# Rscript jags.R FOLDER: run the job in FOLDER/job.json, one chain on each of two cores.
started <- proc.time()[["elapsed"]]
now <- function() proc.time()[["elapsed"]]
suppressMessages(library(rjags))
load.module("glm", quiet = TRUE)
folder <- commandArgs(TRUE)[1]
job <- jsonlite::fromJSON(file.path(folder, "job.json"))

ready <- now()
in_time <- function() now() - ready < job$limit
run_chain <- function(seed) {
  random <- list(.RNG.name = "base::Mersenne-Twister", .RNG.seed = seed)
  model <- jags.model(textConnection(job$model), job$data, random, n.adapt = 0, quiet = TRUE)
  while (model$iter() < job$tune && in_time()) update(model, 10, progress.bar = "none")
  invisible(adapt(model, 0, end.adaptation = TRUE))
  warm <- now()
  # Batches of about a second keep to the time limit at no cost in speed.
  batch <- max(1, ceiling(model$iter() / (warm - ready)))
  draws <- NULL
  while (NROW(draws) < job$draws && in_time()) {
    more <- coda.samples(model, job$nodes, min(batch, job$draws - NROW(draws)), progress.bar = "none")
    draws <- rbind(draws, as.matrix(more[[1]]))
  }
  list(draws = draws, sampling = now() - warm)
}
chains <- parallel::mclapply(job$seed + 0:1, run_chain, mc.cores = 2)
seconds <- now() - ready

for (number in seq_along(chains)) {
  if (inherits(chains[[number]], "try-error")) stop(chains[[number]])
  draws <- chains[[number]]$draws
  if (!is.null(draws)) write.csv(draws, file.path(folder, sprintf("chain%d.csv", number)), row.names = FALSE)
}
times <- list(imports = ready - started, seconds = seconds, sampling = min(sapply(chains, `[[`, "sampling")))
jsonlite::write_json(times, file.path(folder, "times.json"), auto_unbox = TRUE)
