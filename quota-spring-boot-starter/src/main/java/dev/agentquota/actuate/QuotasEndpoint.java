package dev.agentquota.actuate;

import org.jspecify.annotations.Nullable;
import org.springframework.boot.actuate.endpoint.Access;
import org.springframework.boot.actuate.endpoint.OperationResponseBody;
import org.springframework.boot.actuate.endpoint.annotation.DeleteOperation;
import org.springframework.boot.actuate.endpoint.annotation.Endpoint;
import org.springframework.boot.actuate.endpoint.annotation.ReadOperation;
import org.springframework.boot.actuate.endpoint.annotation.Selector;
import org.springframework.boot.actuate.endpoint.annotation.WriteOperation;

/**
 * The {@code quotas} endpoint as exposed over JMX. Over HTTP the same operations also record the authenticated
 * principal. It is read-only unless {@code management.endpoint.quotas.access=unrestricted}. The type is public for
 * {@code EndpointRequest.to(...)}.
 */
@Endpoint(id = QuotasEndpoint.ID, defaultAccess = Access.READ_ONLY)
public class QuotasEndpoint {
    static final String ID = "quotas";
    static final String JMX_AUTHOR = "jmx";

    private final QuotaOperations operations;

    QuotasEndpoint(QuotaOperations operations) {
        this.operations = operations;
    }

    /** Describes every quota. */
    @ReadOperation
    public OperationResponseBody quotas() {
        return operations.readAllQuotas();
    }

    /** Describes a quota with its busiest keys, or one key. */
    @ReadOperation
    public OperationResponseBody quota(@Selector String quota, @Nullable String key) {
        return operations.readQuotaOrKey(quota, key);
    }

    /** Overrides a setting, for {@code ttl} if one is given. */
    @WriteOperation
    public OperationResponseBody set(@Selector String quota, String setting, String value, @Nullable String ttl) {
        return operations.setOverride(JMX_AUTHOR, quota, setting, value, ttl);
    }

    /** Removes the override of {@code setting}, or every override if {@code all} is {@code true}. */
    @DeleteOperation
    public OperationResponseBody unset(@Selector String quota, @Nullable String setting, @Nullable String all) {
        return operations.removeOverrides(JMX_AUTHOR, quota, setting, all);
    }

    /** Resets {@code adaptations}, or the {@code usage} of one key or, with {@code all}, of the whole quota. */
    @DeleteOperation
    public OperationResponseBody reset(
            @Selector String quota, @Selector String what, @Nullable String key, @Nullable String all) {
        return operations.resetState(JMX_AUTHOR, quota, what, key, all);
    }
}
