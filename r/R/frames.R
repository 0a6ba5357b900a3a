# Data frames as files of typed columns, since CSV would lose their types and their levels' order.

# A path for each table. One that is a path already stays as it is.
table_files <- function(tables, folder) {
  frames <- Filter(is.data.frame, tables)
  vapply(seq_along(tables), function(index) {
    table <- tables[[index]]
    if (is.character(table) && length(table) == 1) return(path.expand(table))
    if (!is.data.frame(table)) refuse("A table is a data frame or the path of a file.")
    path <- file.path(folder, sprintf("site%d.json", index))
    columns <- Map(typed_column, enc2utf8(names(table)), table, list(frames), USE.NAMES = FALSE)
    content <- list(fedglm_table = jsonlite::unbox(1L), columns = columns)
    write_utf8(jsonlite::toJSON(content, na = "null"), path)
    path
  }, "")
}

typed_column <- function(name, column, frames) {
  described <- function(type, values, levels = character()) {
    values <- enc2utf8(as.character(values))
    list(
      name = jsonlite::unbox(name), type = jsonlite::unbox(type),
      values = values, levels = enc2utf8(levels)
    )
  }
  exact <- function(numbers) replace(sprintf("%.17g", as.numeric(numbers)), is.na(numbers), NA)
  if (inherits(column, "POSIXlt")) column <- as.POSIXct(column)
  if (!is.atomic(column) || NCOL(column) != 1 || is.complex(column) || is.raw(column)) {
    described("other", rep(NA, NROW(column)))
  } else if (is.factor(column)) {
    levels <- levels(column)
    levels[is.na(levels)] <- "NA" # addNA() makes a level of it
    described("text", levels[as.integer(column)], levels)
  } else if (is.character(column)) {
    # glm sorts text in the locale's order, over the rows of all sites.
    everywhere <- lapply(frames, function(frame) unique(as.character(frame[[name]])))
    described("text", column, sort(unique(unlist(everywhere, use.names = FALSE))))
  } else if (is.logical(column)) {
    described("boolean", column)
  } else if (inherits(column, "Date")) {
    described("date", exact(column))
  } else if (inherits(column, "POSIXct")) {
    described("time", exact(column))
  } else if (is.integer(column) || inherits(column, "integer64")) {
    described("integer", column)
  } else {
    described("number", exact(unclass(column)))
  }
}
