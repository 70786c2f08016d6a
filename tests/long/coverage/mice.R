# Rscript mice.R FOLDER: impute each data set that FOLDER/jobs.csv lists, with mice's defaults.
suppressMessages(library(mice))
setwd(commandArgs(TRUE)[1])
jobs <- read.csv("jobs.csv")
cpu <- function() sum(proc.time()[c("user.self", "sys.self")])

for (k in seq_len(nrow(jobs))) {
  path <- function(ending) paste0(jobs$file[k], ending)
  start <- cpu()
  warned <- character()
  tryCatch(
    withCallingHandlers(
      {
        data <- read.csv(path(".csv"), stringsAsFactors = TRUE)
        # mice chooses a method by type, and its users make yes-or-no columns factors.
        data[] <- lapply(data, function(column) if (all(column %in% c(0, 1, NA))) factor(column) else column)
        imputed <- mice(data, seed = jobs$seed[k], printFlag = FALSE)
        write.csv(complete(imputed, "long"), path(".completed"), row.names = FALSE)
      },
      warning = function(condition) {
        warned <<- c(warned, conditionMessage(condition))
        invokeRestart("muffleWarning")
      }
    ),
    error = function(condition) writeLines(conditionMessage(condition), path(".error"))
  )
  writeLines(c(cpu() - start, warned), path(".log"))
}
