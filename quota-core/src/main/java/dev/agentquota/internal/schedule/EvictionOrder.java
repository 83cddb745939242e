package dev.agentquota.internal.schedule;

import static java.util.Objects.requireNonNull;

import java.util.Comparator;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeSet;
import org.jspecify.annotations.Nullable;

/**
 * Selects the waiter to evict from a full queue: the newest lowest-priority member of the key with the most members.
 * Not thread-safe.
 *
 * @param <T> the type of a waiting call
 */
final class EvictionOrder<T> {
    private record Member<T>(T value, String key, int level, long sequenceNumber) implements Comparable<Member<T>> {
        @Override
        public int compareTo(Member<T> other) {
            return level != other.level
                    ? Integer.compare(level, other.level)
                    : Long.compare(sequenceNumber, other.sequenceNumber);
        }
    }

    private final Map<T, Member<T>> members = new HashMap<>();
    private final TreeSet<Member<T>> allMembers = new TreeSet<>();
    private final Map<String, TreeSet<Member<T>>> membersByKey = new HashMap<>();
    private final TreeSet<TreeSet<Member<T>>> keysBySize = new TreeSet<>(
            Comparator.<TreeSet<Member<T>>>comparingInt(TreeSet::size).thenComparing(TreeSet::last));

    /** Adds a member. {@code sequenceNumber} is unique, and lower for an earlier arrival. */
    void add(T value, String key, int level, long sequenceNumber) {
        Member<T> member = new Member<>(value, key, level, sequenceNumber);
        members.put(value, member);
        allMembers.add(member);
        TreeSet<Member<T>> keyMembers = membersByKey.computeIfAbsent(key, _ -> new TreeSet<>());
        if (!keyMembers.isEmpty()) {
            keysBySize.remove(keyMembers);
        }
        keyMembers.add(member);
        keysBySize.add(keyMembers);
    }

    /** Does nothing for a value that is not a member. */
    void remove(T value) {
        Member<T> member = members.remove(value);
        if (member == null) {
            return;
        }
        allMembers.remove(member);
        TreeSet<Member<T>> keyMembers = requireNonNull(membersByKey.get(member.key));
        keysBySize.remove(keyMembers);
        keyMembers.remove(member);
        if (keyMembers.isEmpty()) {
            membersByKey.remove(member.key);
        } else {
            keysBySize.add(keyMembers);
        }
    }

    int size() {
        return members.size();
    }

    /**
     * Returns the member to evict for a new call with this {@code key}, {@code level} and {@code sequenceNumber}, or
     * null if no member ranks below that call.
     */
    @Nullable
    T findEvictionCandidate(String key, int level, long sequenceNumber) {
        if (members.isEmpty()) {
            return null;
        }
        TreeSet<Member<T>> largestKeyMembers = keysBySize.last();
        Member<T> candidate = largestKeyMembers.last();
        TreeSet<Member<T>> ownKeyMembers = membersByKey.get(key);
        boolean hasFewerMembers = (ownKeyMembers == null ? 0 : ownKeyMembers.size()) + 1 < largestKeyMembers.size();
        if (level < candidate.level || (level == candidate.level && hasFewerMembers)) {
            return candidate.value;
        }
        if (level < allMembers.last().level) {
            return allMembers.last().value;
        }
        return ownKeyMembers != null
                        && level == ownKeyMembers.last().level
                        && sequenceNumber < ownKeyMembers.last().sequenceNumber
                ? ownKeyMembers.last().value
                : null;
    }
}
