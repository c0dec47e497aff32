/* The temporary folder whose sitecustomize module starts npyfs.torch in a command's Pythons. */
#ifndef CLI_RUN_SITE_H
#define CLI_RUN_SITE_H

#include <stdbool.h>

/* Makes the folder, and gives its path for free(). */
int site_create(char **out_folder);

/* Sets the environment variables that lead a Python to the folder, and tell it what to do. */
int site_announce(const char *folder, const char *arena, const char *on_nan);

/* A process leaves this mark when it has found a model, or has said why it cannot look for one. */
void site_mark_reported(const char *folder);
bool site_has_report(const char *folder);

/* Accepts NULL. */
void site_remove(const char *folder);

#endif
