// The threads of one block on the host, for tests.
//
// They take turns: each runs alone until its next barrier. So one thread is as far ahead of the others as a GPU may
// let it be, and a missing barrier gives a wrong result every time.
#pragma once

#include <ucontext.h>

#include <array>
#include <functional>
#include <vector>

#include "common.cuh"

namespace polyfix {

class Team {
public:
    static constexpr Index kSize = 3;  // divides no size that the kernels use

    static Team& current() {
        static thread_local Team team;
        return team;
    }

    // Calls body(thread) in each thread. The last one goes first if `backwards`.
    void run(std::function<void(Index)> body, bool backwards) {
        body_ = std::move(body);
        finished_ = 0;
        for (Member& member : members_) {
            getcontext(&member.context);
            member.context.uc_stack = {member.stack.data(), 0, member.stack.size()};
            member.context.uc_link = &scheduler_;
            makecontext(&member.context, start, 0);
        }
        while (finished_ == 0) {
            for (Index turn = 0; turn < kSize; ++turn) {
                running_ = backwards ? kSize - 1 - turn : turn;
                swapcontext(&scheduler_, &members_[running_].context);
            }
        }
        require(finished_ == kSize, "a barrier was reached by only some threads of a block");
    }

    void wait() { swapcontext(&members_[running_].context, &scheduler_); }

    Sums scan(Index value) {
        members_[running_].value = value;
        wait();
        Sums sums{0, 0};
        for (Index thread = 0; thread < kSize; ++thread) {
            if (thread == running_) sums.before = sums.total;
            sums.total += members_[thread].value;
        }
        wait();
        return sums;
    }

private:
    struct Member {
        ucontext_t context{};
        std::vector<char> stack = std::vector<char>(64 << 10);
        Index value = 0;
    };

    static void start() {
        Team& team = current();
        team.body_(team.running_);
        ++team.finished_;
    }

    std::array<Member, kSize> members_;
    ucontext_t scheduler_{};
    std::function<void(Index)> body_;
    Index running_ = 0, finished_ = 0;
};

}  // namespace polyfix
