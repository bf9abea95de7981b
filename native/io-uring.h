// Synchronous batches of non-blocking reads and writes, with one io_uring_enter() for each batch.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MAX_IO_REQUESTS 64

// `result` receives the byte count or -errno.
typedef struct { uint8_t *bytes; int32_t fd, length, result; } io_request;
typedef enum { IO_READ, IO_WRITE } io_operation;

// Executes up to MAX_IO_REQUESTS `requests` in order, and returns when all have completed. Their fds must have
// O_NONBLOCK and must have passed probe_io_uring on this thread.
void execute_io_requests(io_operation operation, io_request *requests, int count);
