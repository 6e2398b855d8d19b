// A thread pool that feeds a main loop, with queues, each kind of lock, objects, signals and tasks.
#include <gio/gio.h>

#include "planted.h"

enum { JOBS = 300 };
static GMainLoop *loop;
static GAsyncQueue *results;
static GHashTable *counts;
static GRWLock counts_lock;
static GRecMutex log_lock;
static GString *log_text;
static GMutex mutex;
static GCond progress;
static GPrivate scratch = G_PRIVATE_INIT(g_free);
static GObject *shared;
static int finished, delivered, bit, under_bit;

static const char *prefix(void) {
    static char *text;
    if (g_once_init_enter(&text))
        g_once_init_leave(&text, g_strdup("job"));
    return text;
}

static gboolean deliver(gpointer bytes) {
    g_assert(g_bytes_get_size(bytes) > 0);
    if (++delivered == JOBS + 20)
        g_main_loop_quit(loop);
    return G_SOURCE_REMOVE;
}

static void work(gpointer job, gpointer unused) {
    char *name = g_strdup_printf("%s %d", prefix(), GPOINTER_TO_INT(job) % 17);
    g_private_replace(&scratch, g_utf8_strup(name, -1));
    g_usleep(100);

    g_rw_lock_writer_lock(&counts_lock);
    g_hash_table_insert(counts, (char *)g_intern_string(name), job);
    g_rw_lock_writer_unlock(&counts_lock);
    g_rw_lock_reader_lock(&counts_lock);
    g_assert(g_hash_table_contains(counts, name));
    g_rw_lock_reader_unlock(&counts_lock);
    g_rec_mutex_lock(&log_lock), g_string_append(log_text, name), g_rec_mutex_unlock(&log_lock);
    g_bit_lock(&bit, 0), under_bit++, g_bit_unlock(&bit, 0);

    GCancellable *own = g_cancellable_new();
    g_signal_connect_swapped(own, "cancelled", G_CALLBACK(g_object_unref), g_object_ref(shared));
    g_cancellable_cancel(own), g_object_unref(own);
    g_object_set_data_full(shared, "latest", g_strdup(name), g_free);
    g_variant_unref(g_variant_ref_sink(g_variant_new("(si)", name, 1)));
    g_date_time_unref(g_date_time_new_now_utc());

    g_idle_add_full(G_PRIORITY_DEFAULT, deliver, g_bytes_new(name, 3), (GDestroyNotify)g_bytes_unref);
    g_async_queue_push(results, g_list_prepend(NULL, name));
    g_mutex_lock(&mutex), finished++, g_cond_signal(&progress), g_mutex_unlock(&mutex);
}

static gpointer collect(gpointer unused) {
    for (int i = 0; i < JOBS; i++)
        g_list_free_full(g_async_queue_pop(results), g_free);
    return NULL;
}

static void in_thread(GTask *task, gpointer source, gpointer data, GCancellable *cancellable) {
    g_task_return_pointer(task, g_bytes_new(prefix(), 3), NULL);
}

static void task_done(GObject *source, GAsyncResult *task, gpointer unused) {
    g_autoptr(GBytes) bytes = g_task_propagate_pointer(G_TASK(task), NULL);
    deliver(bytes);
}

static void plant(gpointer job, gpointer unused) {
    GPOINTER_TO_INT(job) == 1 ? planted_store() : (void)planted_load();
}

static GThreadPool *start(GFunc function, int jobs) {
    GThreadPool *pool = g_thread_pool_new(function, NULL, 4, FALSE, NULL);
    for (int job = 1; job <= jobs; job++)
        g_thread_pool_push(pool, GINT_TO_POINTER(job), NULL);
    return pool;
}

int main(int count, char **arguments) {
    loop = g_main_loop_new(NULL, FALSE), results = g_async_queue_new(), log_text = g_string_new("");
    counts = g_hash_table_new(g_str_hash, g_str_equal), shared = g_object_new(G_TYPE_OBJECT, NULL);
    GThread *collector = g_thread_new("collector", collect, NULL);
    GThreadPool *pool = start(work, JOBS);
    for (int i = 0; i < 20; i++) {
        g_autoptr(GTask) task = g_task_new(NULL, NULL, task_done, NULL);
        g_task_run_in_thread(task, in_thread);
    }
    g_main_loop_run(loop);
    g_mutex_lock(&mutex);
    while (finished < JOBS)
        g_cond_wait(&progress, &mutex);
    g_mutex_unlock(&mutex);
    g_assert(under_bit == JOBS && g_hash_table_size(counts) == 17);
    g_thread_pool_free(pool, FALSE, TRUE), g_thread_join(collector);
    if (count > 1)
        g_thread_pool_free(start(plant, 2), FALSE, TRUE);
}
