package dev.agentquota.internal.config;

import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** An immutable map with structural sharing: an update copies only one small bucket. */
final class PersistentHashMap<K, V> {
    private static final int BUCKET_COUNT = 256;

    private final List<Map<K, V>> buckets;
    private final int size;

    private PersistentHashMap(List<Map<K, V>> buckets, int size) {
        this.buckets = buckets;
        this.size = size;
    }

    PersistentHashMap() {
        this(Collections.nCopies(BUCKET_COUNT, Map.of()), 0);
    }

    /** Uses the high bits of a mixed hash, which leaves the low bits to distribute entries within a bucket. */
    private static int getBucketIndex(Object key) {
        return (key.hashCode() * 0x9E3779B9) >>> Integer.numberOfLeadingZeros(BUCKET_COUNT - 1);
    }

    @Nullable
    V get(K key) {
        return size == 0 ? null : buckets.get(getBucketIndex(key)).get(key);
    }

    int size() {
        return size;
    }

    /** Returns a copy with {@code key} mapped to {@code value}, or removed if {@code value} is null. */
    PersistentHashMap<K, V> with(K key, @Nullable V value) {
        Map<K, V> oldBucket = buckets.get(getBucketIndex(key));
        Map<K, V> newBucket = new HashMap<>(oldBucket);
        newBucket.compute(key, (_, previous) -> value);
        List<Map<K, V>> newBuckets = new ArrayList<>(buckets);
        newBuckets.set(getBucketIndex(key), newBucket);
        return new PersistentHashMap<>(newBuckets, size + newBucket.size() - oldBucket.size());
    }

    Stream<K> streamKeys() {
        return size == 0 ? Stream.empty() : buckets.stream().flatMap(bucket -> bucket.keySet().stream());
    }

    /** Returns the keys whose values differ from {@code previous}. Shared buckets are skipped. */
    @SuppressWarnings("ReferenceEquality") // compares identity
    Stream<K> findChangedKeys(PersistentHashMap<K, V> previous) {
        return IntStream.range(0, BUCKET_COUNT)
                .filter(i -> buckets.get(i) != previous.buckets.get(i))
                .boxed()
                .flatMap(
                        i -> Stream.concat(buckets.get(i).keySet().stream(), previous.buckets.get(i).keySet().stream()))
                .filter(key -> !Objects.equals(get(key), previous.get(key)));
    }
}
