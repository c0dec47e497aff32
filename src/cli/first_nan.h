/* What a watched job recorded of its first NaN, in the metadata of the snapshot that it made. */
#ifndef CLI_FIRST_NAN_H
#define CLI_FIRST_NAN_H

#include "base/text.h"
#include "provider/provider.h"

/* Adds a styled line for each such record of the source, in the words that the job printed. */
int text_add_first_nan(struct text *text, npyfs_provider *source);

#endif
