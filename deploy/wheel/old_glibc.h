/* The wheel is built against glibc 2.17, with this before every file. These system calls and
 * constants are newer than its headers, and older than any kernel that the daemon runs on. */
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

enum { GRND_NONBLOCK = 1, MFD_CLOEXEC = 1, MFD_ALLOW_SEALING = 2 };
enum { F_ADD_SEALS = 1033, F_GET_SEALS = 1034, F_SEAL_SHRINK = 2, F_SEAL_GROW = 4 };

#define memfd_create(name, flags) ((int)syscall(SYS_memfd_create, name, flags))
#define getrandom(bytes, size, flags) syscall(SYS_getrandom, bytes, size, flags)
#define gettid() ((pid_t)syscall(SYS_gettid))
