/*
 * PyTorch's zip archives, which have all their members in one folder. In what torch.save has
 * written since PyTorch 1.6, those are the pickle data.pkl and each storage as data/KEY.
 * TorchScript adds constants.pkl and constants/KEY.
 */
#ifndef STORES_TORCH_ARCHIVE_H
#define STORES_TORCH_ARCHIVE_H

#include "base/text.h"
#include "index/index.h"
#include "stores/torch/storage.h"
#include "stores/zip/directory.h"

struct archive {
    struct storage_set storages;
    const struct zip *zip;
    /* The name of the folder and its slash, then room to spell a member's. */
    struct text path;
    size_t folder_size;
    /* What stands before and after a storage's key in the name of its member. */
    const char *key_prefix, *key_suffix;
};

/* The entry that has that name within the archive's folder; or NULL. */
const struct zip_entry *archive_probe(const struct zip *zip, const char *name);

/* Takes its folder from one of the entries. Call archive_deinit() whatever the result. */
int archive_init(struct archive *archive, const struct zip *zip, const struct zip_entry *entry);
void archive_deinit(struct archive *archive);

/* An entry's name within the folder, until the next call on the archive; NULL without memory. */
const char *archive_name(struct archive *archive, const struct zip_entry *entry);

/* Locates the member whose name within the folder is the two parts. -EIO if there is none. */
int archive_locate(struct archive *archive, const char *start, const char *rest,
                   struct extent *out_extent);

/* Reads a member that is part of the index, for free(). */
int archive_read(const struct archive *archive, const struct extent *extent, char **out_bytes);

/* Shows the tensors of the pickle in a member under `folder`, which may be "". */
int archive_walk(struct index *index, struct archive *archive, const struct extent *extent,
                 const char *folder);

/* The entry of data.pkl; NULL in any other archive than torch.save's. */
const struct zip_entry *torch_archive_probe(const struct zip *zip);

int torch_archive_load(struct index *index, const struct zip *zip, const struct zip_entry *pickle);

/* The same, under `folder`, for such an archive that is a range of a file. */
int torch_archive_load_range(struct index *index, struct input *input, uint64_t start,
                             uint64_t size, const char *folder);

/* Opens the one tensor that was saved in such a range. */
int torch_archive_open_tensor(struct input *input, uint64_t start, uint64_t size,
                              npyfs_tensor **out_tensor);

#endif
