package dev.agentquota.internal.call;

import java.lang.reflect.Field;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.Executor;

/** What a class says about the thread on whose stack it is. */
enum ThreadRole {
    /** Receives HTTP requests in any container. No such class is on the stack of code that submits a task. */
    REQUEST_HANDLER(
            "jakarta.servlet.http.HttpServlet",
            "org.springframework.web.filter.",
            "org.springframework.web.server.adapter.HttpWebHandlerAdapter",
            "org.springframework.web.servlet.FrameworkServlet"),

    /** Starts work that no caller submitted, or carries the submitter's caller by other means. */
    DISPATCHER(
            // Servers and event loops
            "com.linecorp.armeria.server.",
            "io.grpc.internal.",
            "io.helidon.webserver.",
            "io.netty.util.concurrent.",
            "io.undertow.",
            "io.vertx.core.impl.",
            "jdk.internal.net.http.common.SequentialScheduler$",
            "org.apache.tomcat.util.",
            "org.eclipse.jetty.",
            "sun.net.httpserver.",
            // Message listeners
            "com.azure.messaging.",
            "com.google.cloud.pubsub.",
            "com.rabbitmq.client.impl.",
            "io.awspring.cloud.sqs.listener.",
            "io.nats.client.impl.",
            "org.apache.activemq.",
            "org.apache.camel.",
            "org.apache.pulsar.client.impl.",
            "org.apache.rocketmq.client.impl.",
            "org.eclipse.paho.",
            "org.springframework.amqp.rabbit.listener.",
            "org.springframework.data.redis.listener.",
            "org.springframework.data.redis.stream.",
            "org.springframework.integration.endpoint.",
            "org.springframework.jms.listener.",
            "org.springframework.kafka.listener.",
            "org.springframework.messaging.support.ExecutorSubscribableChannel$",
            "org.springframework.pulsar.listener.",
            // Job schedulers
            "com.github.kagkarlsson.scheduler.",
            "io.temporal.internal.worker.",
            "org.jobrunr.server.",
            "org.quartz.core.",
            "org.springframework.scheduling.config.Task$",
            "org.springframework.scheduling.support.ScheduledMethodRunnable",
            // Test runners, which use pools for timeouts and parallel tests
            "org.junit.jupiter.engine.",
            "org.junit.platform.",
            "org.testng.internal.",
            // Reactor's schedulers, whose tasks the starter marks when a run submits them
            "reactor.core.scheduler.BoundedElasticThreadPerTaskScheduler$",
            "reactor.core.scheduler.InstantPeriodicWorkerTask",
            "reactor.core.scheduler.PeriodicSchedulerTask",
            "reactor.core.scheduler.PeriodicWorkerTask",
            "reactor.core.scheduler.SchedulerTask",
            "reactor.core.scheduler.WorkerTask"),

    /** Runs the tasks of any submitter, one after another. */
    POOL(
            "com.google.common.util.concurrent.SequentialExecutor$",
            "java.util.concurrent.ForkJoinWorkerThread",
            "java.util.concurrent.ThreadPoolExecutor$Worker",
            "kotlinx.coroutines.internal.LimitedDispatcher$"),

    /** A part of any other {@link Executor} that has a queue, and so may be a pool. */
    QUEUING_EXECUTOR,

    OTHER;

    private static final ClassValue<ThreadRole> ROLES = new ClassValue<>() {
        @Override
        protected ThreadRole computeValue(Class<?> type) {
            for (ThreadRole role : values()) {
                if (role.classNamePrefixes.stream().anyMatch(type.getName()::startsWith)) {
                    return role;
                }
            }
            return isPartOfQueuingExecutor(type) ? QUEUING_EXECUTOR : OTHER;
        }
    };

    @SuppressWarnings("ImmutableEnumChecker") // List.of is immutable
    private final List<String> classNamePrefixes;

    ThreadRole(String... classNamePrefixes) {
        this.classNamePrefixes = List.of(classNamePrefixes);
    }

    static ThreadRole of(StackWalker.StackFrame frame) {
        return ROLES.get(frame.getDeclaringClass());
    }

    private static boolean isPartOfQueuingExecutor(Class<?> type) {
        try {
            for (Class<?> owner = type; owner != null; owner = owner.getEnclosingClass()) {
                if (Executor.class.isAssignableFrom(owner) && hasQueueField(owner)) {
                    return true;
                }
            }
            return false;
        } catch (LinkageError _) {
            return false; // a field's type is an optional dependency that is absent
        }
    }

    private static boolean hasQueueField(Class<?> type) {
        for (Class<?> declaring = type; declaring != null; declaring = declaring.getSuperclass()) {
            for (Field field : declaring.getDeclaredFields()) {
                if (Queue.class.isAssignableFrom(field.getType())) {
                    return true;
                }
            }
        }
        return false;
    }
}
