package main

const help = `interlock runs commands under distributed locks on Redis, and shows and breaks them.

Usage:
  interlock run [flags] NAME -- COMMAND [ARGUMENT...]
  interlock ls [flags] [PATTERN]
  interlock inspect [--json] NAME
  interlock break [--json] NAME (--fence N | --owner OWNER | --all)
  interlock deadlocks [--json]
  interlock leader [--json] [--watch] NAME
  interlock capacity NAME (N --for DURATION | --reset)
  interlock check [--json]
  interlock --version

Flags of run:
  --wait DURATION        give up after this long, which includes connecting, and until
                         then keep trying while Redis is down; 0 makes one attempt
                         (default: wait for ever for the lock, but not for Redis)
  --ttl DURATION         the length of the lease, which is renewed (default 15s)
  --min-hold DURATION    keep the lock taken this long, even if the command is quicker
  --max-hold DURATION    lose the lock, and stop the command, after this long
  --once KEEP            record a run that exits 0 for this long; meanwhile others
                         skip the command and exit 0
  --retry-after DURATION with --once, record a run that fails for this long;
                         meanwhile others skip the command and exit 75
  --priority DURATION    queue as though this process had come this much earlier
  --read                 share the lock with other readers
  --capacity N           treat the lock as a semaphore of N permits; give every
                         process the same N, and change it with "interlock capacity"
  --permits N            take N of them (default 1)
  --owner TEXT           how others see this process (default host:pid)
  --kill-after DURATION  time until SIGKILL once the lock is lost, and for descendants
                         that outlast a command ended by a signal (default 5s, at most 20h)

Redis keeps a lost lock until the command has stopped, but for at most --kill-after
plus a tenth of that and 0.5s. A dead holder blocks others for that time and --ttl.
A holder that is broken gets the same time to stop, unless it is broken again.

A grace period counts towards --wait. With --wait 0, run waits for it to end.

The command runs without a shell, with the lock's fence in INTERLOCK_FENCE.
To stop it, Linux stops all of its descendants, macOS its process group, and
Windows its process tree. What it leaves behind when it ends normally stays.

Flags of ls:
  --waiting              only locks that have waiters
  --owner OWNER          only locks that OWNER holds or waits for; a * at its end
                         stands for any text
  --status STATUS        only locks with an entry that is holding, waiting, released,
                         detached or done; or only those that are paused
  --sort ORDER           name (default), waiters (most first) or age (oldest first)
  --watch                a live view on a terminal, by default sorted by waiters
  --json                 every holder and waiter, as JSON

Flags of every command:
  --redis ADDRESS        redis://, rediss://, unix:// or host:port
                         (default: $REDIS_URL, or else localhost:6379);
                         without a password in it, $REDISCLI_AUTH is used
  --cacert FILE          use TLS, and trust these authorities, not the system's;
                         with ?skip_verify=true in ADDRESS, for a server of any name
  --cert FILE            use TLS, and show this certificate
  --key FILE             its private key, if that is not in the same file
  --sni NAME             use TLS, and expect this name in the server's certificate
  --sentinel PRIMARY     ADDRESS is a Sentinel that watches the primary of this name
  --cluster              ADDRESS is a node of a Cluster (usually detected)
  --proxy                ADDRESS is a proxy such as twemproxy; ls and deadlocks
                         are then refused
  --prefix TEXT          what goes before NAME in its key (default "interlock:")
  --grace-period DURATION
                         how long Redis grants nothing after a restart or a failover,
                         so that holders keep their locks; 100ms to 10m, the same for
                         all clients (default: 3s, or 250ms on an unused server);
                         0 turns this off, and the protection from eviction too

Examples:
  interlock check
  interlock run deploy -- ./deploy.sh production
  interlock run --once 48h "report:$(date -uI)" -- ./report.sh
  interlock run --capacity 4 encoders -- ffmpeg -i in.mov out.mp4
  interlock ls 'invoice:*'
  interlock ls --waiting --watch
  interlock inspect deploy
  interlock break deploy --owner web-3:4182
  interlock capacity encoders 8 --for 2h

Exit codes:
  0    success; run exits with the command's status, or 128 plus its signal
  1    break found no such holder, deadlocks found one, nobody leads, or check
       found an error
  64   wrong usage
  69   Redis is unreachable or refused, --wait ended in a grace period, the key is
       no lock, or not every lock can be seen
  75   the lock stayed busy, or a failure is on record, so the command did not run
  76   the lock was lost while the command ran
  126  the command could not be started
  127  the command was not found
`
