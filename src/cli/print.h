/* Text on stdout, and the pieces that several commands make it of. */
#ifndef CLI_PRINT_H
#define CLI_PRINT_H

#include "cli/terminal.h"

/* Writes the text and empties it. -EPIPE once the reader has left. */
int print_text(struct text *text);
int print_flush(void);

/* Ends the output. A mount commits a file when it is closed, and reports a failure only there. */
int print_finish(void);

/* Writes a printable text, or nothing if it is NULL, and ends the line. */
int print_line(enum style style, const struct text *text);

/* Whether stdout is a pipe. Another program may then have the terminal, so no progress is shown. */
bool print_is_piped(void);

/* Binary output is refused where stdout is a terminal. */
int print_check_binary(void);

/* Adds a tensor's name so that it cannot drive a terminal, with a NUL as \x00. */
void text_add_name(struct text *text, const char *name);

/* Adds "1 tensor" or "1,024 tensors". */
void text_add_counted(struct text *text, uint64_t count, const char *noun);

#endif
