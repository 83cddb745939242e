package dev.agentquota.store.remote.reservation;

import static java.util.Objects.requireNonNull;

import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.KeySelector;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.usage.KeyId;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * A reset or an erasure, which the replay of an earlier write must not undo.
 *
 * @param selector null for the total and every key
 */
public record KeyReset(String quota, @Nullable KeySelector selector, boolean isErasure) {
    public static KeyReset ofReset(String quota, @Nullable String key) {
        return new KeyReset(quota, key == null ? null : new KeySelector(key, false), false);
    }

    /** Returns every reset and erasure that would apply to {@code id}. */
    static Stream<KeyReset> streamAllMatching(KeyId id) {
        List<KeyReset> resets = new ArrayList<>(List.of(ofReset(id.quota(), null)));
        String key = id.key();
        if (key != null) {
            resets.add(ofReset(id.quota(), key));
            resets.add(new KeyReset(id.quota(), new KeySelector(key, false), true));
            for (int end = key.length(); end >= 0; end = key.lastIndexOf('/', end - 1)) {
                resets.add(new KeyReset(id.quota(), new KeySelector(key.substring(0, end), true), true));
            }
        }
        return resets.stream();
    }

    public static boolean anyMatches(List<KeyReset> resets, ClaimItem item) {
        for (KeyReset reset : resets) {
            if (reset.quota.equals(item.scope().getQuota())
                    && (reset.selector == null || reset.selector.matches(item.key()))) {
                return true;
            }
        }
        return false;
    }

    public static boolean isErased(List<KeyReset> resets, ClaimItem item) {
        return anyMatches(resets.stream().filter(KeyReset::isErasure).toList(), item);
    }

    /** Returns whether any of {@code resets} has erased the key of {@code record}. */
    public static boolean isErased(List<KeyReset> resets, StoredRecord record) {
        return resets.stream()
                .anyMatch(reset -> reset.isErasure
                        && reset.quota.equals(record.quota())
                        && requireNonNull(reset.selector).matches(record.key()));
    }

    /** Returns {@code records}, with those of erased keys anonymous. */
    public static List<StoredRecord> anonymizeErased(List<KeyReset> resets, List<StoredRecord> records) {
        return resets.isEmpty()
                ? records
                : records.stream()
                        .map(record -> isErased(resets, record) ? record.anonymize() : record)
                        .toList();
    }
}
