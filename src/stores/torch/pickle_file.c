#include "stores/torch/pickle_file.h"

#include "base/util.h"
#include "stores/format.h"
#include "stores/torch/legacy.h"
#include "stores/torch/series.h"
#include "stores/torch/walk.h"

static int locate_nothing(struct storage_set *storages, struct value key, struct extent *out_extent)
{
    (void)storages;
    (void)out_extent;
    return error_set(
        EIO, "its storage %s is not in the pickle; give the checkpoint that this is part of",
        value_text(key).text);
}

/* The checkpoint's pickles draw on the allowance, since any number of tensors may share it. */
static int unwrap(struct storage_set *storages, struct value blob, struct storage *out_storage)
{
    struct pickle_file *file = CONTAINER_OF(storages, struct pickle_file, storages);
    struct pickle_reader *reader = &file->reader;
    uint64_t at = reader->at, end = reader->end;
    reader->at = value_blob_offset(blob);
    reader->end = reader->at + value_blob_size(blob);
    int rc = legacy_read_storage(reader, out_storage);
    reader->at = at;
    reader->end = end;
    return rc;
}

void pickle_file_init(struct pickle_file *file, struct input *input, const struct extent *extent)
{
    *file = (struct pickle_file){
        .storages = {
            .input = input, .stream = &file->member, .locate = locate_nothing, .unwrap = unwrap}};
    member_init(&file->member, input, extent);
    file->member.extent.shared = true;
    pickle_reader_init(&file->reader, &file->member);
    file->reader.skips_data = true;
}

void pickle_file_deinit(struct pickle_file *file)
{
    pickle_deinit(&file->pickle);
    pickle_reader_deinit(&file->reader);
    member_deinit(&file->member);
}

int pickle_file_read(struct pickle_file *file, uint64_t offset)
{
    pickle_deinit(&file->pickle);
    file->reader.at = offset;
    int rc = pickle_read(&file->pickle, &file->reader);
    return rc == -ENODATA ? -EIO : rc;
}

int pickle_file_walk_objects(struct index *index, struct pickle_file *file, const char *folder)
{
    uint64_t before = file->storages.arrays_met;
    int rc = walk_pickle(index, &file->storages, &file->pickle, folder);
    if (rc == 0 && file->storages.arrays_met == before)
        return error_set(EINVAL, "found pickled objects with no array among them");
    return rc;
}

static int load_next(struct index *index, void *context, const char *folder)
{
    struct pickle_file *file = context;
    int rc = pickle_file_read(file, file->reader.at);
    return rc < 0 ? rc : walk_pickle(index, &file->storages, &file->pickle, folder);
}

int pickle_file_load(struct index *index, struct input *input, const struct extent *extent)
{
    struct pickle_file file;
    pickle_file_init(&file, input, extent);
    int rc = series_load(index, &file.reader, load_next, &file);
    if (rc == 0 && file.storages.arrays_met == 0)
        index_note(index, "%s: found a pickle with no array in it", input->path);
    pickle_file_deinit(&file);
    return rc;
}

static int load(struct index *index, struct input *input)
{
    return pickle_file_load(index, input, &(struct extent){.size = input->size});
}

const struct format format_pickle = {.name = "pickle", .probe = pickle_probe, .load = load};
