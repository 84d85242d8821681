import module java.base;
import org.redisson.Redisson;
import org.redisson.api.RFencedLock;
import org.redisson.api.RLock;
import org.redisson.api.RPermitExpirableSemaphore;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/**
 * Uses real Redisson's locks as it is told to. Each line of input is a number, a thread, a verb and its
 * arguments, with tabs between. Each gets a line of output: the number, "ok" or "error", and the result.
 * Orders for one thread are carried out in order, since a Redisson lock belongs to a thread.
 */
public class Peer {
  static final Map<String, RedissonClient> clients = new ConcurrentHashMap<>();
  static final Map<String, ExecutorService> threads = new ConcurrentHashMap<>();

  void main() throws Exception {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      String[] words = line.split("\t");
      threads.computeIfAbsent(words[1], _ -> Executors.newSingleThreadExecutor()).submit(() -> {
        String reply;
        try {
          reply = "ok\t" + carryOut(words[2], List.of(words).subList(3, words.length));
        } catch (Throwable error) {
          reply = "error\t" + error.toString().replaceAll("\\s", " ");
        }
        System.out.println(words[0] + "\t" + reply);
      });
    }
    Runtime.getRuntime().halt(0);
  }

  /** The arguments begin with a client's name. For a lock, its kind and its name come next. */
  static Object carryOut(String verb, List<String> words) throws Exception {
    if (verb.equals("connect")) {
      clients.put(words.get(0), Redisson.create(Config.fromYAML(words.get(1))));
      return true;
    }
    RedissonClient client = clients.get(words.get(0));
    if (verb.equals("close")) {
      clients.remove(words.get(0)).shutdown(0, 1, TimeUnit.SECONDS);
      return true;
    }
    if (verb.equals("race")) {
      return race(client, words.get(1), Long.parseLong(words.get(2)), words.subList(3, words.size()));
    }
    RLock lock = lockOf(client, words.get(1), words.get(2));
    return switch (verb) {
      // With a wait and a lease in milliseconds. A lease of -1 is renewed.
      case "take" -> lock.tryLock(Long.parseLong(words.get(3)), Long.parseLong(words.get(4)), TimeUnit.MILLISECONDS);
      case "release" -> {
        lock.unlock();
        yield true;
      }
      case "force" -> lock.forceUnlock();
      case "locked" -> lock.isLocked();
      case "owned" -> lock.isHeldByCurrentThread();
      case "token" -> ((RFencedLock) lock).getToken();
      case "count" -> count(lock, words.get(1).equals("read"), Path.of(words.get(3)), Integer.parseInt(words.get(4)));
      default -> throw new IllegalArgumentException(verb);
    };
  }

  static RLock lockOf(RedissonClient client, String kind, String name) {
    return switch (kind) {
      case "plain" -> client.getLock(name);
      case "fair" -> client.getFairLock(name);
      case "fenced" -> client.getFencedLock(name);
      case "spin" -> client.getSpinLock(name);
      case "read" -> client.getReadWriteLock(name).readLock();
      case "write" -> client.getReadWriteLock(name).writeLock();
      default -> throw new IllegalArgumentException(kind);
    };
  }

  /** Read a number in a file, pause, and write it back plus one. A reader checks that it has not changed. */
  static int count(RLock lock, boolean reads, Path file, int times) throws Exception {
    for (int done = 0; done < times; done++) {
      lock.lock();
      try {
        String seen = Files.readString(file);
        Thread.sleep(1);
        if (!reads) {
          Files.writeString(file, String.format("%09d", Integer.parseInt(seen) + 1), StandardOpenOption.WRITE);
        } else if (!Files.readString(file).equals(seen)) {
          throw new IllegalStateException("the file was written under a read lock");
        }
      } finally {
        lock.unlock();
      }
      Thread.sleep(1);
    }
    return times;
  }

  /** How to take a lock or, if the kind is a number, one permit of a semaphore that has so many. */
  static Callable<AutoCloseable> entranceOf(RedissonClient client, String kind, String name) {
    if (kind.matches("\\d+")) {
      RPermitExpirableSemaphore semaphore = client.getPermitExpirableSemaphore(name);
      semaphore.trySetPermits(Integer.parseInt(kind));
      return () -> {
        String permit = semaphore.acquire(30, TimeUnit.SECONDS);
        return () -> semaphore.release(permit);
      };
    }
    RLock lock = lockOf(client, kind, name);
    return () -> {
      lock.lock();
      return lock::unlock;
    };
  }

  /**
   * One thread for each name locks and unlocks until `end`, in nanoseconds on the host's monotonic clock.
   * Gives each thread's times: asked, entered and left, for each cycle.
   */
  static String race(RedissonClient client, String kind, long end, List<String> names) throws Exception {
    List<Callable<long[]>> racers = new ArrayList<>();
    for (String name : names) {
      racers.add(() -> {
        Callable<AutoCloseable> enter = entranceOf(client, kind, name);
        LongStream.Builder log = LongStream.builder();
        Thread.sleep(ThreadLocalRandom.current().nextInt(100));
        for (long left = 0; left <= end; ) {
          log.add(System.nanoTime());
          try (var _ = enter.call()) {
            log.add(System.nanoTime());
            log.add(left = System.nanoTime());
          }
        }
        return log.build().toArray();
      });
    }
    ExecutorService pool = Executors.newFixedThreadPool(names.size());
    List<String> logs = new ArrayList<>();
    try {
      for (Future<long[]> log : pool.invokeAll(racers)) {
        logs.add(LongStream.of(log.get()).mapToObj(Long::toString).collect(Collectors.joining(",")));
      }
    } finally {
      pool.shutdown();
    }
    return "[[" + String.join("],[", logs) + "]]";
  }
}
