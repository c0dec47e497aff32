/* An image is one commit of the catalog, copied into private memory, for connections to read. */
#ifndef ARENA_IMAGE_H
#define ARENA_IMAGE_H

#include "arena/catalog.h"

/* Starts as {0}. Damaged pages are zeros in it, which SQLite refuses when it comes to them. */
struct image {
    unsigned char *bytes;
    uint64_t size;
    uint64_t damaged_pages;
};

/* Copies what the connection's open transaction sees. */
int image_copy(struct catalog *catalog, struct image *out_image);

enum {
    IMAGE_REPAIR = 1 << 0,      /* mends what one flipped bit explains */
    IMAGE_WITHOUT_LOG = 1 << 1, /* takes the catalog proper alone */
};

struct image_findings {
    uint64_t repairs;
    /* The log has commits behind a damaged frame, and so those are not in the image. */
    bool log_is_broken;
};

/* Reads the files of an arena that nobody is writing to, without SQLite, which would write. */
int image_load(struct seal *seal, unsigned flags, struct image *out_image,
               struct image_findings *out_findings);

void image_free(struct image *image);

#endif
