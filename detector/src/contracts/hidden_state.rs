//! The functions that are not thread-safe because they keep state, or their result, in a static variable.
//!
//! Invariant: every call of a listed function writes its state, so two unordered calls are a race.
//! Gives up: functions that glibc makes safe in practice (`rand`, `strerror`, `inet_ntoa`, `readdir`),
//! and those that write only for some arguments (`tmpnam(NULL)`, `hsearch` with `ENTER`).

/// Each function with the name of the state that it writes. Equal names are one state.
pub(crate) const HIDDEN_STATE: &[(&str, &str)] = &[
    ("strtok", "strtok's position"),
    ("localtime", "the result of localtime and gmtime"),
    ("gmtime", "the result of localtime and gmtime"),
    ("ctime", "the result of localtime and gmtime"),
    ("asctime", "the result of asctime"),
    ("getdate", "the result of getdate"),
    ("getpwnam", "the result of getpwnam and getpwuid"),
    ("getpwuid", "the result of getpwnam and getpwuid"),
    ("getpwent", "getpwent's position and result"),
    ("getgrnam", "the result of getgrnam and getgrgid"),
    ("getgrgid", "the result of getgrnam and getgrgid"),
    ("getgrent", "getgrent's position and result"),
    ("getspnam", "the result of getspnam"),
    ("gethostbyname", "the result of gethostbyname and gethostbyaddr"),
    ("gethostbyname2", "the result of gethostbyname and gethostbyaddr"),
    ("gethostbyaddr", "the result of gethostbyname and gethostbyaddr"),
    ("getservbyname", "the result of getservbyname"),
    ("getservbyport", "the result of getservbyport"),
    ("getprotobyname", "the result of getprotobyname"),
    ("getprotobynumber", "the result of getprotobynumber"),
    ("getnetbyname", "the result of getnetbyname"),
    ("getnetbyaddr", "the result of getnetbyaddr"),
    ("getmntent", "the result of getmntent"),
    ("ether_aton", "the result of ether_aton"),
    ("ether_ntoa", "the result of ether_ntoa"),
    ("drand48", "drand48's state"),
    ("lrand48", "drand48's state"),
    ("mrand48", "drand48's state"),
    ("srand48", "drand48's state"),
    ("seed48", "drand48's state"),
    ("lcong48", "drand48's state"),
    ("ecvt", "the result of ecvt"),
    ("fcvt", "the result of fcvt"),
    ("qecvt", "the result of qecvt"),
    ("qfcvt", "the result of qfcvt"),
    ("l64a", "the result of l64a"),
    ("ttyname", "the result of ttyname"),
    ("ptsname", "the result of ptsname"),
    ("getpass", "the result of getpass"),
    ("hcreate", "hsearch's table"),
    ("hdestroy", "hsearch's table"),
    ("getopt", "getopt's position"),
    ("getopt_long", "getopt's position"),
    ("getopt_long_only", "getopt's position"),
    ("__posix_getopt", "getopt's position"),
    ("setenv", ENVIRONMENT),
    ("putenv", ENVIRONMENT),
    ("unsetenv", ENVIRONMENT),
    ("clearenv", ENVIRONMENT),
];

/// Functions that are safe beside each other, but not beside a writer of the same state.
pub(crate) const HIDDEN_STATE_READERS: &[(&str, &str)] = &[("getenv", ENVIRONMENT)];

const ENVIRONMENT: &str = "the environment";
