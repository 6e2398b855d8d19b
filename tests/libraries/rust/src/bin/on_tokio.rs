//! Tasks that move between workers, each kind of channel and lock, timers, sockets and blocking work.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use library_guests::{is_racy, planted_load, planted_store};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{Barrier, Mutex, Notify, RwLock, Semaphore, broadcast, mpsc, oneshot, watch};
use tokio::task::{JoinSet, spawn, spawn_blocking, yield_now};
use tokio::time::{sleep, timeout};

async fn requests() {
    let (sender, mut receiver) = mpsc::channel::<(String, oneshot::Sender<usize>)>(8);
    let server = spawn(async move {
        let mut counts = HashMap::new();
        while let Some((key, reply)) = receiver.recv().await {
            reply.send(*counts.entry(key).and_modify(|count| *count += 1).or_insert(1)).unwrap();
        }
        counts.into_values().sum::<usize>()
    });
    for _ in 0..16 {
        let sender = sender.clone();
        spawn(async move {
            for request in 0..40 {
                let (reply, answer) = oneshot::channel();
                sender.send((format!("key {}", request % 7), reply)).await.unwrap();
                assert!(answer.await.unwrap() > 0);
            }
        });
    }
    drop(sender);
    assert_eq!(server.await.unwrap(), 640);
}

async fn locks() {
    let shared = Arc::new((Mutex::new(Vec::new()), RwLock::new(0), Semaphore::new(3), Barrier::new(8)));
    let mut tasks = JoinSet::new();
    for task in 0..8 {
        let shared = shared.clone();
        tasks.spawn(async move {
            let (log, total, permits, barrier) = &*shared;
            for round in 0..20 {
                let permit = permits.acquire().await.unwrap();
                *total.write().await += spawn_blocking(move || vec![round; 64].len()).await.unwrap();
                yield_now().await;
                log.lock().await.push((task, *total.read().await));
                drop(permit);
                barrier.wait().await;
            }
        });
    }
    tasks.join_all().await;
    assert_eq!(shared.0.lock().await.len(), 160);
}

async fn news() {
    let (all, _) = broadcast::channel::<String>(64);
    let (latest, watcher) = watch::channel(String::new());
    let mut tasks = JoinSet::new();
    for _ in 0..6 {
        let (mut every, mut watcher) = (all.subscribe(), watcher.clone());
        tasks.spawn(async move { while every.recv().await.is_ok_and(|text| !text.is_empty()) {} });
        tasks.spawn(async move { _ = watcher.wait_for(|text| text == "29").await.unwrap() });
    }
    for item in 0..30 {
        all.send(item.to_string()).unwrap();
        latest.send(item.to_string()).unwrap();
        assert!(timeout(Duration::from_millis(1), Notify::new().notified()).await.is_err());
    }
    drop(all);
    tasks.join_all().await;
    let sleeper = spawn(sleep(Duration::from_secs(60)));
    sleeper.abort();
    assert!(sleeper.await.is_err());
}

async fn sockets() {
    let mut tasks = JoinSet::new();
    for _ in 0..6 {
        let (mut client, mut server) = UnixStream::pair().unwrap();
        tasks.spawn(async move {
            let (mut from, mut to) = server.split();
            tokio::io::copy(&mut from, &mut to).await.unwrap();
        });
        tasks.spawn(async move {
            for item in 0..50 {
                client.write_u64(item).await.unwrap();
                assert_eq!(client.read_u64().await.unwrap(), item);
            }
        });
    }
    tasks.join_all().await;
    assert!(!tokio::fs::read("/proc/self/stat").await.unwrap().is_empty());
}

fn main() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build().unwrap();
    runtime.block_on(async {
        for part in [spawn(requests()), spawn(locks()), spawn(news()), spawn(sockets())] {
            part.await.unwrap();
        }
        if is_racy() {
            for task in [spawn(async { planted_store() }), spawn(async { planted_load() })] {
                task.await.unwrap();
            }
        }
    });
}
