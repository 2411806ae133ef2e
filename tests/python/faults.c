/* Preloaded into the server, this makes one chosen file-system call fail or kill the process, and can trace them all.
 * The file that FAULT_CONTROL names holds a `struct control`, which the test changes while the server runs. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum fault { NONE, KILL, IO_ERROR, DISK_FULL };

static struct control {
    int fault;
    /* How many calls pass before the fault. It is negative once the fault has been injected. */
    int countdown;
} *control;
static int trace = -1;

__attribute__((constructor)) static void initialize(void) {
    control = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, open(getenv("FAULT_CONTROL"), O_RDWR), 0);
    if (getenv("FAULT_TRACE")) trace = open(getenv("FAULT_TRACE"), O_WRONLY | O_CREAT | O_APPEND, 0600);
}

/* Whether this call fails. A full disk stays full, for the calls that need disk space. */
static int should_fail(int needs_space) {
    if (control->fault == NONE || (control->fault == DISK_FULL && !needs_space)) return 0;
    int remaining = __atomic_fetch_sub(&control->countdown, 1, __ATOMIC_SEQ_CST);
    if (remaining > 0 || (remaining < 0 && control->fault == IO_ERROR)) return 0;
    if (control->fault == KILL) kill(getpid(), SIGKILL);
    errno = control->fault == DISK_FULL ? ENOSPC : EIO;
    return 1;
}

static int is_file(int descriptor) {
    struct stat status;
    return descriptor > STDERR_FILENO && fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int rename(const char *from, const char *to) {
    if (access(from, F_OK) != 0) return REAL(rename)(from, to);
    if (trace >= 0) dprintf(trace, "rename\t%s\t%s\n", from, to);
    return should_fail(0) ? -1 : REAL(rename)(from, to);
}

int mkdir(const char *path, mode_t mode) { return should_fail(1) ? -1 : REAL(mkdir)(path, mode); }

int symlink(const char *text, const char *path) { return should_fail(1) ? -1 : REAL(symlink)(text, path); }

/* Only the server is killed and never the machine, so a real sync would add nothing but time. */
int fsync(int descriptor) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (trace >= 0 && readlink(link, path, sizeof path - 1) > 0) dprintf(trace, "sync\t%s\n", path);
    return should_fail(0) ? -1 : 0;
}

int fdatasync(int descriptor) { return fsync(descriptor); }

ssize_t write(int descriptor, const void *bytes, size_t count) {
    return control->fault == DISK_FULL && is_file(descriptor) && should_fail(1) ? -1 : REAL(write)(descriptor, bytes, count);
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t count, off64_t offset) {
    return control->fault == DISK_FULL && should_fail(1) ? -1 : REAL(pwrite64)(descriptor, bytes, count, offset);
}
