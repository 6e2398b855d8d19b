/** Calls native code from several threads, under a monitor, and with an argument also without one. */
public class InJava {
    static native void count();

    static native void plant(int role);

    static int unguarded;

    public static void main(String[] arguments) throws InterruptedException {
        System.loadLibrary("in_java");
        Thread[] threads = new Thread[2];
        for (int i = 0; i < threads.length; i++) {
            int role = i;
            threads[i] = new Thread(() -> {
                for (int call = 0; call < 2000; call++) {
                    // Java's own races are not findings.
                    unguarded++;
                    synchronized (InJava.class) {
                        count();
                    }
                }
                if (arguments.length > 0) {
                    plant(role);
                }
            });
            threads[i].start();
        }
        for (Thread thread : threads) {
            thread.join();
        }
    }
}
