/* A disk that fails on request, for LD_PRELOAD. disk.py sets the requests, and explains them.
 *
 * It includes no header, so that it builds where the C library's are not installed.
 */

typedef long ssize_t;
typedef unsigned long size_t;
struct iovec { const char *base; size_t length; };

extern void *dlsym(void *, const char *), *mmap(void *, size_t, int, int, int, long);
extern char *getenv(const char *), *strstr(const char *, const char *);
extern int *__errno_location(void), snprintf(char *, size_t, const char *, ...), raise(int), close(int);
extern int fnmatch(const char *, const char *, int), access(const char *, int);
extern ssize_t readlink(const char *, char *, size_t);

enum { EIO = 5, ENOSPC = 28, SIGKILL = 9, O_RDWR = 2, O_CREAT = 0100, AT_FDCWD = -100, READ_WRITE = 3, SHARED = 1 };
enum { PATH_BYTES = 512, LOGGED_STEPS = 4096 };
enum fault { NONE, ERROR, BROKEN, FULL, KILL };
enum verdict { PASS, FAIL, TEAR };

/* All processes map this from one file. It is `_Control` in disk.py. */
static struct {
    int fault, first, count, failures;
    char folder[PATH_BYTES], only[PATH_BYTES], steps[LOGGED_STEPS][PATH_BYTES];
} *control;

#define REAL(name) ({ static void *found; (__typeof__(&name))(found ? found : (found = dlsym((void *)-1, #name))); })

int open(const char *, int, ...);

__attribute__((constructor)) static void map_control(void) {
    int file = REAL(open)(getenv("FAILING_DISK"), O_RDWR);
    control = mmap(0, sizeof *control, READ_WRITE, SHARED, file, 0);
    close(file);
}

/* Count a step, and say what becomes of it. Its file is `name` in the folder `file`, or with no name, `file` itself. */
static enum verdict judge(const char *call, int file, const char *name, int needs_room) {
    char alias[32], base[PATH_BYTES] = "", path[PATH_BYTES], step[PATH_BYTES];
    if (!control || !control->folder[0]) return PASS;
    if (!name || name[0] != '/') {
        snprintf(alias, sizeof alias, file == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/%d", file);
        readlink(alias, base, sizeof base - 1);
    }
    snprintf(path, sizeof path, "%s%s%s", base, base[0] && name ? "/" : "", name ? name : "");
    if (strstr(path, control->folder) != path) return PASS;
    snprintf(step, sizeof step, "%s .%s", call, path + __builtin_strlen(control->folder));

    int fault = control->fault, is_first = 0;
    if (fnmatch(control->only, step, 0) == 0) {
        int number = __atomic_fetch_add(&control->count, 1, __ATOMIC_SEQ_CST);
        if (number < LOGGED_STEPS) snprintf(control->steps[number], PATH_BYTES, "%s", step);
        is_first = number == control->first;
    }
    int lasts = control->count > control->first && (fault == BROKEN || (fault == FULL && needs_room));
    if (fault == NONE || !(lasts || (is_first && fault != FULL))) return PASS;
    __atomic_fetch_add(&control->failures, 1, __ATOMIC_SEQ_CST);
    return is_first ? TEAR : FAIL;
}

static int fail(void) {
    if (control->fault == KILL) raise(SIGKILL);
    *__errno_location() = control->fault == FULL ? ENOSPC : EIO;
    return -1;
}

/* The first write that fails leaves half of its bytes behind. */
#define WRITE(name, parameters, whole, half) \
    ssize_t name parameters { \
        enum verdict verdict = judge("write", file, 0, 1); \
        if (verdict == TEAR) REAL(name) half; \
        return verdict == PASS ? REAL(name) whole : fail(); \
    }
#define PWRITE(name) \
    WRITE(name, (int file, const void *data, size_t size, long at), (file, data, size, at), (file, data, size / 2, at))

WRITE(write, (int file, const void *data, size_t size), (file, data, size), (file, data, size / 2))
WRITE(writev, (int file, const struct iovec *parts, int count), (file, parts, count), (file, parts, count / 2))
PWRITE(pwrite)
PWRITE(pwrite64)

#define STEP(name, parameters, arguments, ...) \
    int name parameters { return judge(__VA_ARGS__) == PASS ? REAL(name) arguments : fail(); }

STEP(fsync, (int file), (file), "fsync", file, 0, 1)
STEP(fdatasync, (int file), (file), "fsync", file, 0, 1)
STEP(ftruncate, (int file, long size), (file, size), "truncate", file, 0, 0)
STEP(ftruncate64, (int file, long size), (file, size), "truncate", file, 0, 0)
STEP(truncate64, (const char *path, long size), (path, size), "truncate", AT_FDCWD, path, 0)
STEP(rename, (const char *old, const char *new), (old, new), "rename", AT_FDCWD, old, 0)
STEP(link, (const char *old, const char *new), (old, new), "link", AT_FDCWD, new, 1)
STEP(unlink, (const char *path), (path), "unlink", AT_FDCWD, path, 0)
STEP(remove, (const char *path), (path), "unlink", AT_FDCWD, path, 0)
STEP(unlinkat, (int folder, const char *path, int flags), (folder, path, flags), "unlink", folder, path, 0)

/* Asking to create what is there already is no step. */
static int may_create(const char *path) {
    return access(path, 0) == 0 || judge("create", AT_FDCWD, path, 1) == PASS;
}

int mkdir(const char *path, unsigned mode) { return may_create(path) ? REAL(mkdir)(path, mode) : fail(); }

#define OPEN(name) \
    int name(const char *path, int flags, ...) { \
        __builtin_va_list rest; \
        __builtin_va_start(rest, flags); \
        unsigned mode = __builtin_va_arg(rest, unsigned); \
        __builtin_va_end(rest); \
        return !(flags & O_CREAT) || may_create(path) ? REAL(name)(path, flags, mode) : fail(); \
    }

OPEN(open)
OPEN(open64)
