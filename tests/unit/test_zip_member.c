#include "unit.h"

#include "base/util.h"
#include "stores/zip/member.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zlib.h>

static struct input *input;
static struct member member;
static struct extent extent;

/* The member's bytes: long runs, which inflate quickly, that differ all the way through. */
static uint8_t byte_at(uint64_t offset)
{
    return (uint8_t)((offset >> 9) * UINT64_C(0x9e3779b97f4a7c15) >> 56);
}

/* Deflates `size` bytes into a file. The extent leaves out zlib's header and trailer. */
static void make_file(size_t size)
{
    uLongf packed_size = compressBound(size);
    uint8_t *plain = malloc(size), *packed = malloc(packed_size);
    for (size_t at = 0; at < size; at += 512)
        memset(plain + at, byte_at(at), min_u64(512, size - at));
    ck_assert_int_eq(compress2(packed, &packed_size, plain, size, 1), Z_OK);
    extent = (struct extent){.offset = 2,
                             .size = size,
                             .packed_size = packed_size - 6,
                             .crc = (uint32_t)crc32_z(0, plain, size),
                             .deflated = true};
    int fd = open(unit_path("packed"), O_CREAT | O_WRONLY, 0600);
    assert_ok(file_write(fd, packed, packed_size));
    close(fd);
    free(plain);
    free(packed);
    assert_ok(input_open(unit_path("packed"), &input));
}

static void finish(void)
{
    member_deinit(&member);
    input_release(input);
}

/* Fails with -EILSEQ if the bytes are wrong. */
static int read_at(uint64_t offset, size_t size)
{
    uint8_t buffer[5000];
    size = min_u64(size, sizeof buffer);
    int rc = member_read(&member, offset, buffer, size);
    for (size_t i = 0; rc == 0 && i < size; i++)
        rc = buffer[i] == byte_at(offset + i) ? 0 : -EILSEQ;
    return rc;
}

static int read_at_random(uint64_t seed)
{
    int rc = 0;
    for (int i = 0; rc == 0 && i < 60; i++) {
        uint64_t offset = unit_random(&seed, extent.size);
        rc = read_at(offset, 1 + unit_random(&seed, extent.size - offset));
    }
    return rc;
}

/* The larger size needs both kinds of marks. */
START_TEST(reads_come_in_any_order)
{
    const size_t sizes[] = {1, 256 * KIB, 3 * MIB + 1, 40 * MIB};
    make_file(sizes[_i]);
    member_init(&member, input, &extent);
    assert_ok(read_at(extent.size - 1, 1));
    assert_ok(read_at_random(1));
    for (uint64_t offset = extent.size; offset > 300 * KIB;)
        assert_ok(read_at(offset -= 300 * KIB, 5000));
    assert_ok(read_at(extent.size - 1, 1));
    assert_fails(read_at(extent.size, 1), EIO, "cut short");
    finish();
}
END_TEST

static void *reader(void *seed_and_result)
{
    int *slot = seed_and_result;
    *slot = read_at_random((uint64_t)*slot);
    return NULL;
}

START_TEST(threads_and_a_forked_child_share_a_member)
{
    make_file(2 * MIB);
    member_init(&member, input, &extent);
    pthread_t threads[3];
    int slots[] = {1, 2, 3};
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_ok(pthread_create(&threads[i], NULL, reader, &slots[i]));
    assert_ok(read_at(MIB, 1));
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        assert_ok(pthread_join(threads[i], NULL));
        ck_assert_int_eq(slots[i], 0);
    }

    int status;
    pid_t child = fork();
    if (child == 0)
        _exit(read_at_random(4) != 0);
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
    finish();
}
END_TEST

START_TEST(a_wrong_crc_shows_at_the_end_and_sticks)
{
    make_file(MIB);
    extent.crc ^= 1;
    member_init(&member, input, &extent);
    assert_ok(read_at(MIB - 2, 1));
    assert_fails(read_at(MIB - 1, 1), EIO, "CRC");
    assert_fails(read_at(0, 1), EIO, "CRC");
    finish();
}
END_TEST

START_TEST(a_stream_that_is_too_short_fails_only_there)
{
    make_file(MIB);
    if (_i == 0)
        extent.packed_size /= 2;
    else
        extent.size++;
    member_init(&member, input, &extent);
    assert_fails(read_at(extent.size - 1, 1), EIO, "ends early");
    assert_ok(read_at(1000, 1000));
    finish();
}
END_TEST

START_TEST(a_file_cut_meanwhile_is_named_as_the_cause)
{
    make_file(MIB);
    member_init(&member, input, &extent);
    assert_ok(read_at(0, 100));
    assert_ok(truncate(unit_path("packed"), 10));
    assert_fails(read_at(MIB / 2, 100), EIO, "while it was open");
    finish();
}
END_TEST

const char *unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, reads_come_in_any_order, 0, 4);
    tcase_add_test(tests, threads_and_a_forked_child_share_a_member);
    tcase_add_test(tests, a_wrong_crc_shows_at_the_end_and_sticks);
    tcase_add_loop_test(tests, a_stream_that_is_too_short_fails_only_there, 0, 2);
    tcase_add_test(tests, a_file_cut_meanwhile_is_named_as_the_cause);
    return "zip member";
}
