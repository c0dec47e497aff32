/* fed_job ARENA: holds inputs/x, and prints its own memory each time that is written. */
#include <npyfs.h>

#include <stdio.h>

static int serve(npyfs_arena *arena, const float *x)
{
    uint64_t seen;
    int rc = npyfs_arena_version(arena, "inputs/x", &seen);
    while (rc == 0) {
        printf("%g %g %g %g %g %g\n", x[0], x[1], x[2], x[3], x[4], x[5]);
        fflush(stdout);
        rc = npyfs_arena_wait(arena, "inputs/x", seen, 60000, &seen);
    }
    return rc;
}

int main(int argc, char **argv)
{
    npyfs_arena *arena = NULL;
    npyfs_tensor *x = NULL;
    npyfs_array array;
    if (argc != 2)
        return 2;
    if (npyfs_arena_open(argv[1], NULL, &arena) == 0 &&
        npyfs_arena_share(arena, "inputs/x", "float32", 2, (int64_t[]){2, 3}, &x) == 0 &&
        npyfs_tensor_view(x, &array) == 0)
        serve(arena, array.data);
    fprintf(stderr, "%s\n", npyfs_last_error());
    npyfs_tensor_release(x);
    npyfs_arena_close(arena);
    return 1;
}
