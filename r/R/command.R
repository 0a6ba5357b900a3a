# Running the fedglm command, and turning its failures into conditions.

fedglm_command <- function(command, arguments = character(), ...) {
  answer <- ask(command, arguments, list(...))
  raise_any_error(answer)
}

# The command's JSON object. A failure is its member `error`.
ask <- function(command, arguments, options = list()) {
  ended <- run_command(command, arguments, c(options, json = TRUE))
  if (!startsWith(ended$stdout, "{")) raise_from_text(ended)
  answer <- jsonlite::parse_json(ended$stdout, simplifyVector = TRUE)
  if (!is.null(answer[["error"]])) answer$error$details <- trimws(ended$stderr)
  answer
}

# No shell is involved, and the arguments go as JSON on standard input. A command line has a short
# limit and the locale's encoding, and Windows hands it to cmd.exe if the program is a batch file.
run_command <- function(command, arguments, options) {
  words <- c(command, option_words(options), if (length(arguments)) c("--", arguments))
  input <- tempfile("fedglm-")
  on.exit(unlink(input))
  write_utf8(jsonlite::toJSON(enc2utf8(unname(words))), input)
  program <- find_program()
  processx::run(
    program[1], c(program[-1], "--arguments-from-stdin"),
    stdin = input, env = c("current", PYTHONIOENCODING = "utf-8"), encoding = "UTF-8",
    error_on_status = FALSE, windows_hide_window = TRUE
  )
}

find_program <- function() {
  program <- path.expand(getOption("fedglm.command", "fedglm"))
  found <- if (utils::file_test("-f", program[1])) program[1] else Sys.which(program[1])
  if (!nzchar(found)) {
    refuse(
      "There is no program '", program[1], "'. Install the Python package fedglm, and if it is ",
      "not on the PATH, set options(fedglm.command = \"path/to/fedglm\").",
      reason = "not_found"
    )
  }
  c(unname(found), program[-1])
}

# max_rounds = 5 becomes --max-rounds=5, so the package needs no list of the command's options.
option_words <- function(options) {
  if (length(options) && (is.null(names(options)) || !all(nzchar(names(options))))) {
    refuse("Give each option a name, as in robust = TRUE.")
  }
  as.character(unlist(Map(option_word, names(options), options)))
}

option_word <- function(name, value) {
  flag <- paste0("--", gsub("[_.]", "-", name))
  if (inherits(value, "formula")) value <- expression_text(value[[length(value)]], value)
  if (is.list(value)) value <- unlist(value)
  if (!length(value)) return(NULL)
  if (!is.atomic(value) || anyNA(value)) refuse("`", name, "` must be text, numbers or a flag.")
  if (name %in% c("weights", "offset", "cluster") && !is.character(value)) {
    refuse_as_values(name)
  }
  if (name == "rules" && is.logical(value)) value <- if (value) "on" else "off"
  if (is.logical(value) && name != "event") return(if (value) flag)
  text <- if (is.numeric(value)) number_text(value) else as.character(value)
  if (name == "mapping") text <- paste0(names(value), "=", text)
  if (!name %in% c("mapping", "name")) text <- paste(text, collapse = ",")
  paste0(flag, "=", text)
}

refuse_as_values <- function(name) {
  refuse("`", name, "` names a column at the sites, as in ", name, " = \"column\".")
}

# As short as can be read back exactly.
number_text <- function(numbers) {
  short <- sprintf("%.15g", numbers)
  ifelse(as.numeric(short) == numbers, short, sprintf("%.17g", numbers))
}

write_utf8 <- function(text, path) writeBin(charToRaw(enc2utf8(text)), path)

new_folder <- function() {
  folder <- tempfile("fedglm-")
  dir.create(folder, mode = "0700")
  folder
}

as_condition <- function(error, kind, job_id = NULL) {
  site <- if (!is.null(error$site)) paste0("Site ", error$site, ": ")
  lines <- c(paste0(site, error$message), error$details)
  structure(
    list(
      message = paste(unique(lines[nzchar(lines)]), collapse = "\n"), call = NULL,
      reason = error$reason, site = error$site, job_id = job_id
    ),
    class = c(paste0("fedglm_", c(error$reason, kind)), kind, "condition")
  )
}

raise_any_error <- function(answer) {
  if (!is.null(answer[["error"]])) stop(as_condition(answer$error, "error"))
  answer
}

refuse <- function(..., reason = "bad_settings") {
  stop(as_condition(list(reason = reason, message = paste0(...)), "error"))
}

# A wrong option ends the command with status 2 and its usage, before it can write JSON.
raise_from_text <- function(ended) {
  said <- trimws(ended$stderr)
  if (identical(ended$status, 2L)) refuse(sub("(?s).*?: error: ", "", said, perl = TRUE))
  refuse("The fedglm command ended with status ", ended$status, ". ", said, reason = "internal")
}
