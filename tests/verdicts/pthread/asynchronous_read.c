// expect: clean
// flags: -lrt
// The C library's own thread fills the buffer of an asynchronous read.
#include <aio.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

int main(void) {
    char buffer[64];
    for (int round = 0; round < 3; round++) {
        memset(buffer, 1, sizeof buffer);
        struct aiocb request = {.aio_fildes = open("/dev/zero", O_RDONLY), .aio_buf = buffer, .aio_nbytes = 64};
        const struct aiocb *list = &request;
        aio_read(&request);
        while (aio_error(&request) == EINPROGRESS)
            aio_suspend(&list, 1, NULL);
        if (aio_return(&request) != 64 || buffer[3] != 0)
            return 1;
    }
    return 0;
}
