/* Failures: a negative errno value for the program, and a sentence for the person. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <errno.h>
#include <npyfs/base.h>

#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))

/* Longer messages are cut. */
#define ERROR_MESSAGE_MAX 1024

/*
 * Each sets this thread's message and gives the value to return. Arguments may point into the
 * current message. They are macros so that compilers see that the result is negative.
 */
#define error_set(code, ...) (error_record(__VA_ARGS__), -(code))
#define error_no_memory() error_set(ENOMEM, "out of memory")

/* The failure in errno, as "MESSAGE: No such file or directory". */
#define error_from_errno(...) error_negate(error_record_errno(__VA_ARGS__))

/* Passes the failure `rc` on, as "MESSAGE: the message so far". */
#define error_prefix(rc, ...) (error_record_prefix(__VA_ARGS__), (rc))

void error_record(const char *format, ...) PRINTF_LIKE(1);
int error_record_errno(const char *format, ...) PRINTF_LIKE(1);
void error_record_prefix(const char *format, ...) PRINTF_LIKE(1);

static inline int error_negate(int code)
{
    int rc = -code;
    return rc < 0 ? rc : -EIO;
}

#endif
