#include "daemon/daemon.h"

#define SOURCE(name, kind, field, value, help) OPTION(name, kind, struct source_options, field, value, help)
#define DAEMON(name, kind, field, value, help) OPTION(name, kind, struct daemon_options, field, value, help)

const struct option_spec source_option_specs[] = {
    SOURCE("connections", OPTION_COUNT, connections, "N",
           "most connections to the source (SSH: 8; rclone: 64; others: 384 or more)"),
    SOURCE("bandwidth-limit", OPTION_SIZE, bandwidth_limit, "SIZE", "most bytes to fetch each second"),
    SOURCE("timeout", OPTION_DURATION, timeout, "TIME", "how long to wait for a lost source (5m)"),
    SOURCE("ssh-command", OPTION_TEXT, ssh_command, "COMMAND",
           "run this in place of ssh, as in 'ssh -p 2222'"),
    SOURCE("endpoint", OPTION_TEXT, endpoint, "URL", "the address of the store, or of the Hub"),
    SOURCE("region", OPTION_TEXT, region, "REGION", "S3: the bucket's region"),
    SOURCE("profile", OPTION_TEXT, profile, "NAME", "S3: the profile in ~/.aws"),
    SOURCE("addressing", OPTION_TEXT, addressing, "STYLE", "S3: auto, path or virtual"),
    SOURCE("anonymous", OPTION_FLAG, anonymous, NULL, "a public bucket or dataset: use no credentials"),
    SOURCE("requester-pays", OPTION_FLAG, requester_pays, NULL, "S3: agree to pay for the requests"),
    SOURCE("manifest", OPTION_TEXT, manifest, "FILE", "HTTP: a file or URL that lists the paths"),
    SOURCE("token-file", OPTION_TEXT, token_file, "FILE", "HTTP, hf://: a file that holds a bearer token"),
    SOURCE("ca-file", OPTION_TEXT, ca_file, "FILE", "HTTPS: the certificates to trust"),
    {0},
};

const struct option_spec daemon_option_specs[] = {
    DAEMON("cache-dir", OPTION_TEXT, cache_folder, "DIR",
           "the cache folder (MDSFS_CACHE_DIR, or ~/.cache/mdsfs)"),
    DAEMON("cache-size", OPTION_SIZE, cache_size, "SIZE",
           "most that the cache folder holds (half the free space)"),
    DAEMON("memory", OPTION_SIZE, memory, "SIZE",
           "most memory for samples that the cache can't keep (an eighth, up to 4G)"),
    DAEMON("fill", OPTION_FLAG, fill, NULL, "fetch the rest of the dataset even if no reader waits"),
    DAEMON("no-fill", OPTION_FLAG, no_fill, NULL, "never fetch the rest of the dataset in the background"),
    DAEMON("offline", OPTION_FLAG, offline, NULL, "serve the saved index and the cache, without the source"),
    DAEMON("index", OPTION_TEXT, index_path, "FILE", "use a listing made by mdsfs index"),
    DAEMON("changes-dir", OPTION_TEXT, changes_folder, "DIR",
           "where writes are kept (MDSFS_CHANGES_DIR, or ~/.local/share/mdsfs/changes)"),
    DAEMON("allow-other", OPTION_FLAG, allow_other, NULL, "let other users read the mount"),
    DAEMON("threads", OPTION_COUNT, threads, "N",
           "threads that move data, up to 32 (half the cores, up to 8)"),
    DAEMON("io-engine", OPTION_TEXT, io_engine, "ENGINE", "auto, io_uring or threads"),
    DAEMON("log", OPTION_TEXT, log_path, "FILE", "the log (~/.local/state/mdsfs/mdsfs.log)"),
    DAEMON("trace", OPTION_TEXT, trace_path, "FILE", "record fetches and reads, for Perfetto"),
    {0},
};
